// The desk of the page that `review` serves. The server deals the cases, and stores each decision
// before the page goes on. See review_app.py for the routes.

// The server frees a case after ten minutes. The hold is renewed only while the reviewer is active.
const RENEW_AFTER_MS = 60_000;
const LOOK_AGAIN_AFTER_MS = 5_000;
const MOST_PASSED = 500;

/** A refusal by the server, whose message is for the reviewer. */
class Refusal extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

class QueueDesk {
  isBusy = false; // Whether it is waiting for the server, and so takes no decision.
  #tab = crypto.getRandomValues(new Uint32Array(4)).join("-");
  #case = null; // As the server last gave it.
  #openCount = 0;
  #heldSince = 0;
  #trail = []; // The numbers of the cases that this tab has shown, in order.
  #confirmed = []; // The numbers of those that it has decided.
  #passed = []; // Those that it has left to others.
  #lastRequest = Promise.resolve();
  #largeAddress = "";

  start() {
    byId("sections").hidden = false;
    byId("to-case").onclick = () => this.#resume();
    byId("reviewer").onclick = () => this.#askToSignIn();
    byId("sign-in").onsubmit = (event) => this.#signIn(event);
    startOverviews();
    for (const type of ["keydown", "pointerdown"]) addEventListener(type, () => this.#renewHold());
    addEventListener("pagehide", () => this.#fetch("release", {}).catch(() => {}));
    addEventListener("beforeunload", (event) => {
      if (this.#case && draftOf(shownCase)) event.preventDefault();
    });
    setInterval(() => byId("nothing").hidden || this.goToNextOpen(), LOOK_AGAIN_AFTER_MS);
    if (inAllTabs.get("reviewer")) this.#resume();
    else this.#askToSignIn();
  }

  /** Returns the decision on the case that is shown, or null. */
  decision() {
    return this.#case.decision;
  }

  /** Stores a decision on the case that is shown, or withdraws it if given null. Then calls `onStored`. */
  async decide(decision, onStored) {
    const { number, version } = this.#case;
    const sent = decision ?? { verdict: "withdrawn", answers: targets.map(() => DONT_KNOW), note: "" };
    const reply = await this.ask(`cases/${number}/decision`, { ...sent, version });
    if (!reply) return;
    this.#take(reply);
    this.#confirmed = this.#confirmed.filter((confirmed) => confirmed !== number);
    if (decision) this.#confirmed.push(number);
    onStored();
  }

  /** Goes back or on among the cases that this tab has shown, and past the last to a new one. */
  move(step) {
    const number = this.#trail[this.#trail.indexOf(this.#case.number) + step];
    if (number) this.open(number);
    else if (step > 0) this.goToNextOpen();
  }

  /** Shows the most urgent free case. Those that were passed over come again once no other is left. */
  async goToNextOpen() {
    if (this.isBusy) return;
    if (this.#case && !this.#case.decision) this.#passed.push(this.#case.number);
    let reply = await this.ask("next", { passed: this.#passed.slice(-MOST_PASSED) });
    if (reply && !reply.case && this.#passed.length) {
      this.#passed = [];
      reply = await this.ask("next", {});
    }
    if (reply) this.#show(reply);
  }

  /** Shows the case of this number. Returns whether it could. */
  async open(number) {
    if (this.isBusy) return false;
    const reply = await this.ask(`cases/${number}/take`, {});
    if (reply) this.#show(reply);
    return Boolean(reply);
  }

  hasConfirmedAny() {
    return this.#confirmed.length > 0;
  }

  /** Shows the case that this tab decided last, and calls `onShown` unless another has changed it. */
  async goToLastConfirmed(onShown) {
    const isShown = await this.open(this.#confirmed.at(-1));
    if (isShown && this.#case.decided_by === inAllTabs.get("reviewer")) onShown();
    else this.#confirmed.pop();
  }

  /** Returns the address of a photo's large form. An <img> could not send the token itself. */
  async largePicture(photo) {
    try {
      const response = await this.#fetch(`cases/${this.#case.number}/photos/${photo.number - 1}`);
      const picture = await response.blob();
      URL.revokeObjectURL(this.#largeAddress);
      this.#largeAddress = URL.createObjectURL(picture);
      return this.#largeAddress;
    } catch {
      return null;
    }
  }

  drawProgress() {
    byId("progress").textContent = `${this.#openCount.toLocaleString("en")} open`;
    const { decided_by: decidedBy, held_by: heldBy } = this.#case;
    if (heldBy) byId("whose").replaceChildren(userText(heldBy), " has it open");
    else byId("whose").replaceChildren(...(decidedBy ? ["by ", userText(decidedBy)] : []));
  }

  /** Returns the server's reply, or else says why there is none and returns null. With a body, it posts. */
  async ask(route, body) {
    this.isBusy = true;
    try {
      const reply = await this.#inTurn(route, body);
      byId("failure").hidden = true;
      return reply;
    } catch (error) {
      await this.#onFailure(error);
      return null;
    } finally {
      this.isBusy = false;
    }
  }

  /** Sends a request once the earlier ones have their replies, so that the server gets them in order. */
  #inTurn(route, body) {
    const reply = this.#lastRequest.then(() => this.#fetch(route, body)).then((response) => response.json());
    this.#lastRequest = reply.catch(() => {});
    return reply;
  }

  async #fetch(route, body) {
    const token = inThisTab.get("token");
    const request = { headers: token ? { Authorization: `Bearer ${token}` } : {} };
    if (body) {
      const sent = { ...body, reviewer: inAllTabs.get("reviewer"), tab: this.#tab };
      // With keepalive, a decision arrives even if the tab is closed at once.
      Object.assign(request, { method: "POST", body: JSON.stringify(sent), keepalive: true });
    }
    const response = await fetch(`api/${route}`, request);
    if (!response.ok) throw new Refusal(response.status, (await response.json()).detail);
    return response;
  }

  async #onFailure(error) {
    let message = error.message;
    if (!(error instanceof Refusal)) {
      message = "The server can't be reached. Your answers are still here, so try again.";
    } else if (error.status === 401) {
      message = inThisTab.get("token") ? "That is not this server's token." : "This server needs its token.";
      byId("token-field").hidden = false;
      this.#askToSignIn();
    } else if (error.status === 409) {
      // The draft stays on the screen, and confirming it again now changes the other's decision.
      await this.#refresh();
      const theirs = this.#case.decision?.answers.filter(Boolean).join(", ") || "no answer";
      message += ` They gave ${theirs}. Confirm again to change that, or undo to keep it.`;
    }
    byId("failure").textContent = message;
    byId("failure").hidden = false;
  }

  /** Holds the case again, and learns what others have done with it. */
  async #refresh() {
    const reply = await this.#inTurn(`cases/${this.#case.number}/take`, {}).catch(() => null);
    if (reply) this.#show(reply);
  }

  /** Renews the hold. The case's version stays, so a decision made meanwhile is not overruled unseen. */
  async #renewHold() {
    if (byId("case").hidden || this.isBusy || performance.now() - this.#heldSince < RENEW_AFTER_MS) return;
    this.#heldSince = performance.now();
    const reply = await this.#inTurn(`cases/${this.#case.number}/take`, {}).catch(() => null);
    if (reply && reply.case.number === this.#case?.number) {
      this.#case.held_by = reply.case.held_by;
      this.drawProgress();
    }
  }

  #take(reply) {
    this.#case = reply.case;
    this.#openCount = reply.open_count;
    this.#heldSince = performance.now();
  }

  #show(reply) {
    this.#take(reply);
    if (!this.#case) {
      const others = `No case is free: ${this.#openCount} open, and held in other windows. `
        + "One whose window has crashed or stands idle comes back within ten minutes.";
      byId("nothing").textContent = this.#openCount ? others : "No case needs a person. New ones will appear here.";
      showView("nothing");
      return;
    }
    const { number, id } = this.#case;
    if (!this.#trail.includes(number)) this.#trail.push(number);
    showCase({ ...this.#case, key: `queued ${number} ${id}` });
  }

  /** Shows the case that was shown last, or else the next one. */
  #resume() {
    byId("reviewer").replaceChildren(userText(inAllTabs.get("reviewer") ?? "Sign in"));
    if (!inAllTabs.get("reviewer")) this.#askToSignIn();
    else if (this.#case && !this.#case.decision) this.open(this.#case.number);
    else this.goToNextOpen();
  }

  #askToSignIn() {
    byId("reviewer-name").value = inAllTabs.get("reviewer") ?? "";
    showView("sign-in");
    byId(byId("token-field").hidden ? "reviewer-name" : "token").focus();
  }

  #signIn(event) {
    event.preventDefault();
    inAllTabs.set("reviewer", byId("reviewer-name").value.trim());
    // A header can carry only these characters, and a token has no others.
    const token = byId("token").value.replace(/[^!-~]/g, "");
    if (token) inThisTab.set("token", token);
    this.#resume();
  }
}
