// Commands that change the server's state, sent one at a time in order. So a download follows every earlier edit.
// Durable commands are stored in the browser until the server answers, and are sent after a reload if need be.

import { RejectionError, coalesceCalls, post } from "./connection.js";
import { createId, listStoredKeys, readStored, writeStored } from "./storage.js";

const KEY_PREFIX = "outbox:";

export class Outbox {
  // `onSettled` gets the command and { result }, { error } or, for a command that stays stored for its workspace, { isDeferred }.
  constructor({ onChange, onSettled }) {
    Object.assign(this, { onChange, onSettled, lastTime: 0, abortController: new AbortController() });
    this.commands = listStoredKeys(KEY_PREFIX).map((key) => ({ ...readStored(key), key, isStored: true }));
    this.flush = coalesceCalls(() => this.sendCommands());
  }

  addCommand(path, body, { isDurable = false, workspace = null } = {}) {
    // Each command has its own key, so that two tabs do not overwrite each other's.
    this.lastTime = Math.max(Date.now(), this.lastTime + 1);
    const key = `${KEY_PREFIX}${this.lastTime}:${createId()}`;
    const command = { path, body, workspace, key, isStored: isDurable && writeStored(key, { path, body, workspace }) };
    this.commands.push(command);
    this.onChange();
    this.flush();
    return command;
  }

  clear() {
    for (const { key } of this.commands.splice(0)) writeStored(key, null);
    this.abortController.abort();
    this.abortController = new AbortController();
  }

  async sendCommands() {
    while (this.commands.length) {
      const [command] = this.commands;
      const outcome = await post(command.path, command.body, this.abortController.signal).then(
        (result) => ({ result }),
        (error) => ({ error }),
      );
      // The server may now have another workspace, or the browser may have lost its cookie.
      const mayBelongElsewhere = outcome.error instanceof RejectionError && command.isStored && command.workspace;
      const isDeferred = mayBelongElsewhere && (await post("state").catch(() => ({}))).workspace !== command.workspace;
      if (command !== this.commands[0] || (outcome.error && !(outcome.error instanceof RejectionError))) continue;
      this.commands.shift();
      if (!isDeferred) writeStored(command.key, null);
      this.onSettled(command, isDeferred ? { isDeferred } : outcome);
      this.onChange();
    }
  }
}
