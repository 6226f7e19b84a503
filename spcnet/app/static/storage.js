// What the browser keeps across page loads. A browser may deny storage to a page in a frame, or run out of it.

const PREFIX = "spcnet:";

export function readStored(key) {
  try {
    return JSON.parse(localStorage.getItem(PREFIX + key));
  } catch {
    return null;
  }
}

// Returns whether it succeeded. A null `value` removes the key.
export function writeStored(key, value) {
  try {
    if (value === null) localStorage.removeItem(PREFIX + key);
    else localStorage.setItem(PREFIX + key, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}

export function listStoredKeys(keyPrefix) {
  try {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX + keyPrefix));
    return keys.map((key) => key.slice(PREFIX.length)).sort();
  } catch {
    return [];
  }
}

// `crypto.randomUUID` is missing on a page that is served over plain HTTP.
export const createId = () => Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");

export const preferences = {
  thresholds: {},
  nms: "pa-nms",
  model: null,
  pixelSize: null,
  diameter: null,
  classes: "",
  formats: ["coco", "csv", "geojson", "overlay"],
  imageId: null,
  viewBox: null,
  selectedNumber: null,
  rayIndex: null,
  tool: "select",
  isEnlarged: null,
  lastEventId: 0,
  hasImages: false,
  ...readStored("preferences"),
};

export function updatePreferences(changes) {
  writeStored("preferences", Object.assign(preferences, changes));
}
