// Gradio runs this as the component's script, with `element` and `props`. The page itself is ES modules.

const config = JSON.parse(props.value);
const baseUrl = `${window.gradio_config.root}/spcnet`;
const loadStylesheet = (name) =>
  new Promise((onload) => {
    document.head.append(Object.assign(document.createElement("link"), { rel: "stylesheet", href: `${baseUrl}/static/${name}`, onload }));
  });

Promise.all(["page.css", "viewer.css"].map(loadStylesheet)).then(async () => {
  // Gradio owns the children of `element`, so the root is its sibling.
  element.after(Object.assign(document.createElement("div"), { id: "spcnet", innerHTML: config.markup }));
  (await import(`${baseUrl}/static/main.js`)).startPage(config);
});
