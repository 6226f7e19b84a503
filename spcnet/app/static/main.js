// The page's controller. It keeps three things in step with the server: the outbox, the image list and the view.

import { RejectionError, baseUrl, coalesceCalls, connection, isTokenStored, post } from "./connection.js";
import { Controls } from "./controls.js";
import { askConfirmation, createHtml, formatCount, getButton, getElement, root, setOptions, shortenName } from "./dom.js";
import { connectKeyboard } from "./keyboard.js";
import { clearMessages, showHint, showMessage } from "./messages.js";
import { Outbox } from "./outbox.js";
import { buildMetrics, buildStatus, describeRetention } from "./report.js";
import { createId, preferences, updatePreferences } from "./storage.js";
import { connectDropZone, sendFiles } from "./uploads.js";
import { Viewer } from "./viewer.js";

const HEARTBEAT_INTERVAL_MS = 60_000;
const CHECK_DELAY_MS = 400;
const MAX_NAME_LENGTH = 38;

let controls, viewer, outbox;
const state = {
  server: null, // The last response of /state.
  isServerStale: true, // Whether a command was answered after that request began.
  isViewStale: false,
  preview: null,
  mapsKey: null,
  unshownEdits: [], // Commands whose effect the view does not include yet.
  numberToSelect: null,
  uploads: new Map(), // From each running upload's AbortController to its status.
  downloadId: null,
  checkTimer: null,
};
const findImage = (id) => state.server?.images.find((image) => image.id === id);

function handleRejection(error) {
  if (!(error instanceof RejectionError)) throw error;
  showMessage(error.message);
}

// Polls while a job runs. The server delays each response until the job's status changes.
const refreshState = coalesceCalls(async () => {
  state.isServerStale = false;
  const hadCommands = outbox.commands.length > 0;
  state.isPolling = true;
  const server = await post("state", { known_status: state.server?.status }).catch(handleRejection);
  state.isPolling = false;
  if (!server) return;
  state.server = server;
  if (preferences.hasImages && !server.images.length && !server.workspace) {
    showMessage("The server no longer has this browser's images: they expired, or it was restarted. Drop your last download here to go on.");
  }
  for (const event of server.events) if (event.id > preferences.lastEventId) handleEvent(event);
  updatePreferences({ lastEventId: Math.max(preferences.lastEventId, server.events.at(-1)?.id ?? 0), hasImages: !server.workspace && server.images.length > 0 });
  if (!findImage(preferences.imageId)) selectImage(server.images[0]?.id ?? null);
  if (server.status) refreshState();
  else if (!hadCommands && !outbox.commands.length && !state.isServerStale) finishDownload();

  const image = findImage(preferences.imageId);
  if (!server.status || image?.predictionId !== viewer.view?.predictionId) requestView();
  renderImageList();
  renderActivity();
});

function handleEvent({ kind, value }) {
  if (kind === "show") selectImage(value);
  else if (kind !== "download") showMessage(value, kind);
  else if (value.startsWith(`${state.downloadId}/`)) {
    const link = createHtml("a", { href: `${baseUrl}downloads/${value.split("/")[1]}`, download: "" }, "Save it again");
    state.downloadId = null;
    getElement("download-status").replaceChildren("The zip is ready. ", link);
    link.click();
  }
}

// The job ended without a zip.
function finishDownload(message = "No zip was written. Try again.") {
  if (!state.downloadId) return;
  state.downloadId = null;
  getElement("download-status").textContent = message;
}

function selectImage(imageId) {
  if (imageId === preferences.imageId) return;
  updatePreferences({ imageId });
  state.numberToSelect = null;
  showHint("");
  renderImageList();
  requestView();
}

function stepImage(offset) {
  const { images } = state.server;
  selectImage(images.at((images.indexOf(findImage(preferences.imageId)) + offset) % images.length).id);
}

function requestView() {
  state.isViewStale = true;
  renderActivity();
  refreshView();
}

// One request is in flight at a time, and each carries the latest settings, so the last response is never stale.
const refreshView = coalesceCalls(async () => {
  const [image_id, decode, { numberToSelect }] = [preferences.imageId, controls.decodeSettings, state];
  const answeredEdits = state.unshownEdits.filter((command) => !outbox.commands.includes(command));
  Object.assign(state, { isViewStale: false, isLoadingView: true, numberToSelect: null });
  try {
    const [view, preview] = image_id ? await Promise.all([post("view", { image_id, decode }), loadPreview(image_id)]) : [];
    state.unshownEdits = state.unshownEdits.filter((command) => !answeredEdits.includes(command));
    if (image_id === preferences.imageId) renderView(view && { ...view, decode, workspace: state.server?.workspace }, preview, numberToSelect);
  } catch (error) {
    // The image may have been deleted in another tab, or have expired.
    const { images } = await post("state");
    if (images.some(({ id }) => id === image_id)) {
      handleRejection(error);
      renderView(null);
    } else refreshState();
  } finally {
    state.isLoadingView = false;
    renderActivity();
  }
});

async function loadPreview(image_id) {
  if (state.preview?.imageId === image_id) return state.preview;
  const preview = Object.assign(new Image(), { imageId: image_id, src: URL.createObjectURL(await post("preview", { image_id })) });
  await preview.decode();
  return preview;
}

function renderView(view = null, preview = null, numberToSelect = null) {
  if (state.preview && state.preview !== preview) URL.revokeObjectURL(state.preview.src);
  if (view?.imageId !== preferences.viewedImageId) updatePreferences({ viewedImageId: view?.imageId, viewBox: null, selectedNumber: null });
  state.preview = preview;
  getElement("empty").hidden = Boolean(state.server?.images.length);
  getElement("result").hidden = !state.server?.images.length;
  root.classList.toggle("no-view", !view);
  viewer.pendingEdits = getPendingEdits(view);
  viewer.showView(view, preview, numberToSelect);
  controls.setView(view);
  if (!isServerBusy()) controls.renderScale();
  scheduleCheck();
  if (!view) return;
  getElement("status").replaceChildren(...buildStatus(view, controls.model));
  const pages = Array.from({ length: view.pageCount }, (_, index) => [index + 1, `Page ${index + 1} of ${view.pageCount}`]);
  setOptions(getElement("page-select"), [...pages, ["all", "Open every page"]]);
  Object.assign(getElement("page-select"), { hidden: view.pageCount < 2, value: view.settings.page });
  if (getMapsKey() !== state.mapsKey) refreshMaps();
  // The list's marks follow an edit without a request.
  Object.assign(findImage(view.imageId) ?? {}, { isCorrected: view.isCorrected, isReviewed: view.isReviewed });
  renderImageList();
}

const getMapsKey = () => `${viewer.view?.imageId} ${viewer.view?.predictionId} ${preferences.rayIndex}`;

const refreshMaps = coalesceCalls(async () => {
  const [{ view, panels }, { rayIndex }, key] = [viewer, preferences, getMapsKey()];
  if (!view || key === state.mapsKey) return;
  const showMaps = (maps) => ["probability", "distance"].forEach((name) => panels.setMap(name, maps[name]));
  if (!state.mapsKey?.startsWith(view.imageId)) showMaps({});
  state.mapsKey = key;
  const maps = view.predictionId ? await post("maps", { image_id: view.imageId, ray_index: rayIndex }).catch(() => ({})) : {};
  if (view.imageId !== viewer.view?.imageId) return;
  showMaps(maps);
  panels.setRayIcon(rayIndex, view.rayCount);
});

// The total decodes every image, so it waits for a pause in the changes.
function scheduleCheck() {
  const hasGroundTruth = state.server?.images.some((image) => image.hasGroundTruth);
  getElement("total-metrics").hidden = getButton("deleteGroundTruth").hidden = !hasGroundTruth;
  getElement("total-metrics").ariaBusy = true;
  clearTimeout(state.checkTimer);
  if (hasGroundTruth) state.checkTimer = setTimeout(refreshCheck, CHECK_DELAY_MS);
}

const refreshCheck = coalesceCalls(async () => {
  const report = await post("check", controls.decodeSettings).catch((error) => ({ error }));
  const title = report?.images && `Total over ${Object.keys(report.images).length} of ${formatCount(state.server.images.length, "image")}`;
  getElement("total-metrics").replaceChildren(...(title ? buildMetrics(title, report.total) : [report?.error.message ?? ""]));
  getElement("total-metrics").ariaBusy = false;
});

function renderImageList() {
  const images = state.server?.images ?? [];
  const getMark = (image) => (image.isReviewed ? "✓ " : image.isCorrected ? "✎ " : "");
  setOptions(getElement("image-select"), images.map((image) => [image.id, getMark(image) + shortenName(image.name, MAX_NAME_LENGTH)]));
  Object.assign(getElement("image-select"), { value: preferences.imageId, title: findImage(preferences.imageId)?.name ?? "" });
  getElement("progress").textContent = `${images.filter((image) => image.isReviewed).length} of ${images.length} reviewed`;
  getButton("previous").disabled = getButton("next").disabled = images.length < 2;
  root.classList.toggle("has-images", images.length > 0);
  getElement("login-notice").hidden = !state.server?.needsLogin;
  if (state.server) getElement("footer").textContent = describeRetention(state.server);
}

const isServerBusy = () =>
  Boolean(state.server?.status || state.isServerStale || state.isPolling || outbox.commands.some(({ path }) => path !== "edit"));

function renderActivity() {
  const editCommands = outbox.commands.filter(({ path }) => path === "edit");
  const [problem] = connection.problems.values();
  const [uploadStatus] = state.uploads.values();
  const jobStatus = uploadStatus ?? state.server?.status;
  const unsaved = `${formatCount(editCommands.length, "edit")} not saved`;
  const isKept = editCommands.every(({ isStored }) => isStored);
  Object.assign(getElement("save-state"), {
    textContent: !editCommands.length ? (state.server?.needsLogin ? "✓ Saved temporarily" : "✓ Saved") : problem ? unsaved : "Saving…",
    className: `spc-save-state${editCommands.length && problem ? " error" : ""}`,
  });
  getElement("offline").textContent = !problem
    ? ""
    : `${problem} Retrying…${editCommands.length ? ` ${unsaved} yet. ${isKept ? "This browser keeps your work meanwhile" : "Keep this page open"}.` : ""}`;
  getElement("job").hidden = !root.classList.toggle("working", Boolean(jobStatus));
  getElement("job-status").textContent = jobStatus ?? "";
  const pendingCount = state.server?.images.filter((image) => !image.predictionId).length;
  Object.assign(getButton("segmentPending"), { hidden: Boolean(jobStatus) || !pendingCount, textContent: `Segment ${formatCount(pendingCount, "remaining image")}` });
  if (state.downloadId) getElement("download-status").textContent = problem ? "The download will start when the connection is back." : "Preparing the zip…";
  root.ariaBusy = Boolean(jobStatus || outbox.commands.length || state.isViewStale || state.isLoadingView || isServerBusy());
  // Offline, the image in view stays editable, so it is dimmed only while another is awaited.
  const isAwaitingImage = viewer.view?.imageId !== preferences.imageId;
  root.classList.toggle("loading", Boolean(state.isLoadingView || state.isViewStale) && (isAwaitingImage || !problem));
}

const getPendingEdits = (view) => state.unshownEdits.filter(({ body }) => body.image_id === view?.imageId).map(({ body }) => body.edit);

function submitEdit(edit) {
  const { view } = viewer;
  if (!view) return;
  if (view.imageId !== preferences.imageId) return showHint("Another image is loading, so the edit was not made.");
  showHint("");
  const body = { image_id: view.imageId, edit_id: createId(), decode: view.decode, edit };
  state.unshownEdits.push(outbox.addCommand("edit", body, { isDurable: true, workspace: view.workspace }));
  viewer.setPendingEdits(getPendingEdits(view));
}

function handleAnswer({ path, body, workspace }, { result, error, isDeferred }) {
  if (isDeferred) {
    showMessage(`This browser keeps unsaved edits for ${workspace}. To save them, serve that workspace on this port and open its private link.`);
    return refreshState();
  }
  if (path === "edit") {
    const isInView = body.image_id === viewer.view?.imageId && findImage(body.image_id);
    if (error && isInView) showHint(error.message);
    else if (error) showMessage(`An edit to ${findImage(body.image_id)?.name ?? "an image"} was not saved: ${error.message}`);
    if (isInView && result?.number) state.numberToSelect = result.number;
    return isInView ? requestView() : refreshState();
  }
  if (error && path === "download") finishDownload(error.message);
  else if (error) showMessage(error.message);
  state.isServerStale = true;
  refreshState();
}

function submitChange(change) {
  if (!viewer.view) return;
  const scale = change === "scale" ? controls.inferenceSettings : {};
  outbox.addCommand("segment", { change, image_id: viewer.view.imageId, model: preferences.model, ...scale }, { isDurable: true });
}

function submitImport(fields, settings) {
  const classes = preferences.classes.match(/[^\s,][^=,]*=\s*\w+|[^\s,]+/g) ?? [];
  outbox.addCommand("import", { ...fields, ...settings, classes, image_id: preferences.imageId });
}

async function uploadFiles(entries, is_ground_truth) {
  if (!entries.length) return;
  const [abortController, settings] = [new AbortController(), controls.uploadSettings];
  clearMessages();
  const showProgress = (status) => {
    state.uploads.set(abortController, status);
    renderActivity();
  };
  try {
    showProgress("Uploading");
    const { limits } = state.server ?? (await post("state"));
    const fields = await sendFiles(entries, limits, abortController.signal, showProgress);
    if (fields.file_count) submitImport({ ...fields, is_ground_truth }, settings);
  } catch (error) {
    if (!abortController.signal.aborted) handleRejection(error);
  } finally {
    state.uploads.delete(abortController);
    renderActivity();
  }
}

const abortUploads = () => state.uploads.forEach((_, abortController) => abortController.abort());

async function deleteImage() {
  const { id, name, isCorrected } = findImage(preferences.imageId);
  if (!(await askConfirmation(`Delete ${name}${isCorrected ? " and its corrections" : ""}? This cannot be undone.`, "Delete"))) return;
  updatePreferences({ hasImages: state.server.images.length > 1 });
  stepImage(1);
  getElement("download-status").replaceChildren();
  outbox.addCommand("delete-image", { image_id: id });
}

async function deleteEverything() {
  const images = state.server?.images ?? [];
  const correctedCount = images.filter((image) => image.isCorrected).length;
  const question = `Delete ${formatCount(images.length, "image")}, ${correctedCount} with corrections, and your downloads from the server? This cannot be undone.`;
  if (!(await askConfirmation(question, "Delete everything"))) return;
  abortUploads();
  outbox.clear();
  clearMessages();
  Object.assign(state, { unshownEdits: [], downloadId: null });
  getElement("download-status").replaceChildren();
  updatePreferences({ hasImages: false });
  try {
    const { imageCount } = await post("delete-everything");
    updatePreferences({ hasImages: false });
    showMessage(`Deleted ${formatCount(imageCount, "image")}, with their corrections and downloads.`, "note");
  } catch (error) {
    handleRejection(error);
  }
  refreshState();
}

const actions = {
  previous: () => stepImage(-1),
  next: () => stepImage(1),
  delete: () => viewer.deleteSelectedCell(),
  undo: () => submitEdit({ kind: "undo" }),
  redo: () => submitEdit({ kind: "redo" }),
  zoomIn: () => viewer.panels.camera.zoomBy(1.6, viewer.selectedCell?.centre),
  zoomOut: () => viewer.panels.camera.zoomBy(1 / 1.6),
  fit: () => viewer.panels.camera.fitImage(),
  enlarge: () => viewer.setEnlarged(!preferences.isEnlarged),
  hide: () => (getButton("hide").ariaPressed = root.classList.toggle("outlines-hidden")),
  segmentImage: () => submitChange("image"),
  segmentPending: () => submitChange("pending"),
  stop: () => {
    abortUploads();
    if (state.server?.status) outbox.addCommand("stop", {});
  },
  download: () => {
    if (state.downloadId) return;
    if (!state.server?.images.length) return void (getElement("download-status").textContent = "Upload an image first.");
    state.downloadId = createId();
    outbox.addCommand("download", { download_id: state.downloadId, decode: controls.decodeSettings, formats: preferences.formats });
  },
  deleteGroundTruth: () => outbox.addCommand("delete-ground-truth", {}),
  deleteImage,
  deleteEverything,
};

function renderExamples(examples) {
  const createButton = ({ label, url }, example_index) => {
    const onclick = () => {
      clearMessages();
      submitImport({ upload_id: createId(), example_index }, { model: preferences.model, ...(viewer.view ? {} : controls.inferenceSettings) });
    };
    const caption = createHtml("span", {}, shortenName(label, 22));
    return createHtml("button", { title: label, "aria-label": label, onclick }, createHtml("img", { src: url, alt: "" }), caption);
  };
  getElement("examples").append(...examples.map(createButton));
}

function renderFormats(formats) {
  const list = getElement("formats");
  for (const [value, label] of Object.entries(formats)) {
    const checkbox = Object.assign(createHtml("input", { type: "checkbox", value }), { checked: preferences.formats.includes(value) });
    list.append(createHtml("label", {}, checkbox, label));
  }
  list.onchange = () => updatePreferences({ formats: [...list.querySelectorAll(":checked")].map(({ value }) => value) });
}

export function startPage({ models, examples, formats }) {
  outbox = new Outbox({ onChange: renderActivity, onSettled: handleAnswer });
  state.unshownEdits = outbox.commands.filter(({ path }) => path === "edit");
  viewer = new Viewer({ onEdit: submitEdit, onRayChange: refreshMaps });
  controls = new Controls(models, {
    onDecodeChange: requestView,
    onScaleChange: () => submitChange("scale"),
    onModelChange: () => submitChange("model"),
  });
  renderExamples(examples);
  renderFormats(formats);
  for (const [name, action] of Object.entries(actions)) getButton(name).onclick = action;
  getElement("image-select").onchange = ({ target }) => selectImage(target.value);
  getElement("reviewed").onchange = ({ target }) => submitEdit({ kind: target.checked ? "review" : "unreview" });
  getElement("page-select").onchange = ({ target }) => {
    const { imageId, pageCount } = viewer.view;
    const pages = target.value === "all" ? Array.from({ length: Math.min(pageCount, 1000) }, (_, index) => index + 1) : [Number(target.value)];
    outbox.addCommand("pages", { image_id: imageId, pages, ...controls.inferenceSettings });
  };
  connectDropZone(root.querySelector("#upload"), window, (entries) => uploadFiles(entries, false));
  connectDropZone(root.querySelector("#ground-truth"), root.querySelector("#ground-truth"), (entries) => uploadFiles(entries, true));
  connectKeyboard({
    isEnabled: () => Boolean(viewer.view),
    onEscape: () => (preferences.tool === "select" ? viewer.selectCell(null) : viewer.setTool("select")),
    onPanKey: (isDown) => (viewer.isPanKeyDown = root.classList.toggle("panning", isDown)),
  });
  connection.addEventListener("change", renderActivity);
  window.addEventListener("beforeunload", (event) => {
    const wouldLoseSession = !isTokenStored && !state.server?.workspace && state.server?.images.some((image) => image.isCorrected);
    if (wouldLoseSession || state.uploads.size || outbox.commands.some(({ path, isStored }) => path === "edit" && !isStored)) event.preventDefault();
  });
  // Another tab may have changed the images. The server also deletes a temporary session whose heartbeat stops.
  window.addEventListener("focus", refreshState);
  setInterval(() => post("state").catch(() => {}), HEARTBEAT_INTERVAL_MS);
  outbox.flush();
  refreshState();
}
