// Eight browsers that draw the page would starve the server of CPU time.
() => {
  window.requestAnimationFrame = (callback) => setTimeout(() => callback(performance.now()), 1000);
  window.cancelAnimationFrame = clearTimeout;
  document.body.style.display = "none";
}
