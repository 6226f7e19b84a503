// Requests to the server. They are repeated until it answers, so that the page recovers from any outage.

import { createId, readStored, writeStored } from "./storage.js";

const RETRY_DELAY_MS = 1500;
const EDIT_TIMEOUT_MS = 30_000;
const REQUEST_TIMEOUT_MS = 300_000;
const HANDSHAKE_TIMEOUT_MS = 2000;
const REJECTION_STATUSES = [400, 413, 422, 500];

export const baseUrl = new URL("..", import.meta.url).href;
const token = readStored("token") ?? createId();
export const isTokenStored = writeStored("token", token);

// The server understood the request and refused it, so repeating it is pointless.
export class RejectionError extends Error {}

// `problems` maps each request that is waiting to be repeated to the reason. It fires "change".
export const connection = Object.assign(new EventTarget(), { problems: new Map() });

function setProblem(request, problem) {
  if (connection.problems.get(request) === problem) return;
  if (problem) connection.problems.set(request, problem);
  else connection.problems.delete(request);
  connection.dispatchEvent(new Event("change"));
}

// In a Space's frame, the Hub's page supplies headers that charge GPU time to the signed-in visitor.
function requestZeroGpuHeaders() {
  if (!window.supports_zerogpu_headers) return {};
  return new Promise((resolve) => {
    const channel = new MessageChannel();
    channel.port1.onmessage = ({ data }) => resolve(data);
    window.parent.postMessage("zerogpu-headers", "https://huggingface.co", [channel.port2]);
    setTimeout(() => resolve({}), HANDSHAKE_TIMEOUT_MS);
  });
}

async function sendOnce(path, body, signal) {
  const isFile = body instanceof Blob;
  const response = await fetch(baseUrl + path, {
    method: "POST",
    headers: {
      ...(["import", "segment", "pages"].includes(path) ? await requestZeroGpuHeaders() : {}),
      "Content-Type": isFile ? "application/octet-stream" : "application/json",
      "X-SPCNet-Token": token,
    },
    body: isFile ? body : JSON.stringify(body),
    signal: AbortSignal.any([signal, !isFile && AbortSignal.timeout(path === "edit" ? EDIT_TIMEOUT_MS : REQUEST_TIMEOUT_MS)].filter(Boolean)),
  });
  if (response.ok) return response.headers.get("Content-Type").startsWith("image/") ? response.blob() : response.json();
  const { message } = await response.json().catch(() => ({}));
  if (REJECTION_STATUSES.includes(response.status)) throw new RejectionError(message ?? `The server refused the request (${response.status}).`);
  throw Object.assign(new Error(), { problem: message });
}

// `body` is JSON data or a file. Rejects only with a RejectionError, or when `signal` aborts.
export async function post(path, body = {}, signal = undefined) {
  const request = {};
  try {
    while (true) {
      try {
        return await sendOnce(path, body, signal);
      } catch (error) {
        if (error instanceof RejectionError) throw error;
        signal?.throwIfAborted();
        if (body instanceof Blob) await checkReadable(body);
        setProblem(request, error.problem ?? "No connection to the server.");
        await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MS));
      }
    }
  } finally {
    setProblem(request, undefined);
  }
}

// Sending a file that was moved or deleted fails as a lost connection does.
async function checkReadable(file) {
  try {
    await file.slice(0, 1).arrayBuffer();
  } catch {
    throw new RejectionError(`${file.name}: the browser cannot read it`);
  }
}

// Returns a function that runs `task`. Calls during a run coalesce into one further run.
export function coalesceCalls(task) {
  let [isRunning, isRequested] = [false, false];
  return async () => {
    isRequested = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isRequested) {
        isRequested = false;
        await task();
      }
    } finally {
      isRunning = false;
    }
  };
}
