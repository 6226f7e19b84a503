// Records timestamps (ms) of the last input, the last upload, and the first frame after the outlines change.
() => {
  performance.setResourceTimingBufferSize(100000);
  const status = document.querySelector(".spc-status");
  window.renderTimer = {
    start() {
      this.renderTime = new Promise((resolve) => {
        const observer = new MutationObserver(() => {
          const [isCounted, isWorking] = [/^\d+ cells/.test(status.textContent), document.querySelector("#spcnet.working")];
          if (!isCounted || isWorking) return;
          observer.disconnect();
          requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
        });
        observer.observe(status, { childList: true });
      });
    },
    getUploadEndTime: () => performance.getEntriesByType("resource").findLast(({ name }) => /\/upload(\?|$)/.test(name)).responseEnd,
  };
  window.addEventListener("input", (event) => (renderTimer.lastInputTime = event.timeStamp), true);
}
