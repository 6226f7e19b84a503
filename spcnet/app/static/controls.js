// The settings above the viewer. A control calls back only if its value changed.

import { getButton, getElement, root, setOptions } from "./dom.js";
import { preferences, updatePreferences } from "./storage.js";

export class Controls {
  constructor(models, { onDecodeChange, onScaleChange, onModelChange }) {
    Object.assign(this, { models, view: null, hasTypedScale: false });
    if (!models.some(({ name }) => name === preferences.model)) updatePreferences({ model: models[0].name });

    this.thresholdInputs = [...root.querySelectorAll(".spc-threshold")].map((field, index) => {
      const inputs = [...field.querySelectorAll("input")];
      const setThreshold = (value) => {
        if (value === this.thresholds[index]) return;
        const thresholds = { ...preferences.thresholds, [this.thresholdModel]: this.thresholds.with(index, value) };
        updatePreferences({ thresholds });
        this.renderThresholds();
        onDecodeChange();
      };
      for (const input of inputs) {
        input.oninput = () => input.valueAsNumber >= 0 && input.valueAsNumber <= 1 && setThreshold(input.valueAsNumber);
        input.onblur = () => (input.value = this.thresholds[index]);
      }
      field.querySelector("button").onclick = () => setThreshold(this.defaultThresholds[index]);
      return inputs;
    });

    for (const radio of root.querySelectorAll("[name=spc-nms]")) {
      radio.checked = radio.value === preferences.nms;
      radio.onchange = () => {
        updatePreferences({ nms: radio.value });
        onDecodeChange();
      };
    }

    this.scaleInputs = { pixelSize: getElement("pixel-size"), diameter: getElement("diameter") };
    for (const [name, input] of Object.entries(this.scaleInputs)) {
      input.onchange = () => {
        const value = input.valueAsNumber || null;
        if (input.validity.badInput || value === preferences[name]) return void (input.value = preferences[name] ?? "");
        this.setScale({ pixelSize: null, diameter: null, [name]: value }); // Each sets the scale, so one clears the other.
        this.hasTypedScale = true;
        onScaleChange();
      };
    }

    const modelSelect = getElement("model");
    setOptions(modelSelect, models.map(({ name }) => [name, name]));
    modelSelect.value = preferences.model;
    modelSelect.parentElement.hidden = models.length < 2;
    modelSelect.onchange = () => {
      updatePreferences({ model: modelSelect.value });
      this.renderThresholds();
      onModelChange();
    };

    getElement("classes").value = preferences.classes;
    getElement("classes").oninput = ({ target }) => updatePreferences({ classes: target.value });
    this.setScale({ pixelSize: preferences.pixelSize, diameter: preferences.diameter });
    this.renderThresholds();
  }

  get model() {
    return this.models.find(({ name }) => name === preferences.model);
  }

  // Each model has its own thresholds, and the sliders show those of the image in view.
  get thresholdModel() {
    return this.view?.predictionId ? this.view.settings.model : preferences.model;
  }

  get defaultThresholds() {
    return this.view?.predictionId ? this.view.defaultThresholds : this.model.thresholds;
  }

  get thresholds() {
    return preferences.thresholds[this.thresholdModel] ?? this.defaultThresholds;
  }

  get decodeSettings() {
    return { thresholds: preferences.thresholds, nms: preferences.nms };
  }

  get inferenceSettings() {
    return { model: preferences.model, pixel_size: preferences.pixelSize, diameter: preferences.diameter };
  }

  // New images may come from another microscope, so they inherit only a scale that was typed in this page load.
  get uploadSettings() {
    return this.hasTypedScale || !this.view ? this.inferenceSettings : { model: preferences.model };
  }

  setScale(scale) {
    updatePreferences(scale);
    for (const [name, input] of Object.entries(this.scaleInputs)) input.value = scale[name] ?? "";
  }

  // Shows the scale that the image in view really has, which undoes a value that the server refused.
  renderScale() {
    if (!this.view) return;
    const { pixel_size: pixelSize, diameter } = this.view.settings;
    if (pixelSize === preferences.pixelSize && diameter === preferences.diameter) return;
    this.setScale({ pixelSize, diameter });
    this.hasTypedScale = false;
  }

  setView(view) {
    this.view = view;
    this.renderThresholds();
    Object.assign(getButton("segmentImage"), {
      hidden: !view || view.modelDigest === this.model.digest,
      textContent: `${view?.isCorrected ? "Suggest cells" : "Segment"} with ${preferences.model}`,
    });
  }

  renderThresholds() {
    for (const [index, inputs] of this.thresholdInputs.entries()) {
      for (const input of inputs) if (input.valueAsNumber !== this.thresholds[index]) input.value = this.thresholds[index];
    }
  }
}
