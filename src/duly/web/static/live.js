// Every page works without this file. It adds live updates, shortcuts, the choice of theme, and hints on charts.
"use strict";

const UPDATE_INTERVAL_MS = 2000;
const SLOW_ANSWER_MS = 3000;
const FETCH_TIMEOUT_MS = 15000;
const REACTION_MS = 500; // a click this soon after a button has moved was aimed at what was there before
const $ = (selector, root = document) => root.querySelector(selector);
const html = document.documentElement;

html.dataset.theme = localStorage.dulyTheme ?? ""; // before the first paint

// What a form does, and to what. The fields that are left out only say what the page showed.
function purposeOf(form) {
  const fields = form.querySelectorAll("[type=hidden]:not([name=shown], [name=seen], [name=count], [name=back])");
  return JSON.stringify([form.getAttribute("action"), ...[...fields].map((field) => field.value)]);
}

// A form is matched by its purpose, so that a button that has the focus never turns into another.
const keyOf = (node) => `${node.nodeName} ${node.nodeName === "FORM" ? purposeOf(node) : (node.dataset?.row ?? "")}`;

// Makes `old` look like `fresh`. Only what differs changes, so elements keep their focus, scroll position and open state.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const spare = new Map();
  for (const child of old.childNodes) spare.get(keyOf(child))?.push(child) ?? spare.set(keyOf(child), [child]);
  const children = [...fresh.childNodes].map((child) => {
    const match = spare.get(keyOf(child))?.shift();
    if (match) morph(match, child);
    return match ?? child;
  });
  for (const gone of [...spare.values()].flat()) gone.remove();
  // Moving an element would take its focus away, so the focused one stays and the others move around it.
  let next = old.firstChild;
  for (const child of children) {
    if (child === next || child.contains(document.activeElement)) next = child.nextSibling;
    else old.insertBefore(child, next);
  }
}

const placeOf = (element) => element.getBoundingClientRect();
const isNear = (a, b) => Math.abs(a.x - b.x) < 3 && Math.abs(a.y - b.y) < 3;
let isTouching = matchMedia("(hover: none)").matches; // after a tap, `:hover` stays where nothing points

// Whether `fresh` would move or remove the button under the pointer. It tries the update on an unseen copy of the page.
function wouldMoveButton(fresh) {
  const main = $("#main");
  if (isTouching || !$("form button:hover", main)) return false;
  const buttons = [...main.querySelectorAll("button")];
  const index = buttons.findIndex((button) => button.matches(":hover"));
  const copy = main.cloneNode(true);
  const button = copy.querySelectorAll("button")[index];
  const { x, y, width } = placeOf(main);
  morph(copy, fresh.cloneNode(true));
  copy.style.cssText = `position: fixed; visibility: hidden; left: ${x}px; top: ${y}px; width: ${width}px`;
  main.after(copy);
  const stays = copy.contains(button) && isNear(placeOf(button), placeOf(buttons[index]));
  copy.remove();
  return !stays;
}

// Shows `page`. A button that is new or has moved takes no click or tap for a moment.
function show(page) {
  const places = new Map([...$("#main").querySelectorAll("button")].map((button) => [button, placeOf(button)]));
  for (const part of ["#nav", "#main", "title"]) morph($(part), $(part, page));
  const moved = [...$("#main").querySelectorAll("button")].filter(
    (button) => !places.has(button) || !isNear(places.get(button), placeOf(button)),
  );
  for (const button of moved) button.animate({ pointerEvents: ["none", "none"] }, REACTION_MS);
}

function isSelecting() {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode($("#main"), true);
}

// Why the page is not up to date, if it is not: a `problem`, or a `wait` for the user.
let state = {};

function showState(newState = state) {
  const { problem, wait } = (state = newState);
  const label = problem ? "Stale" : wait || sessionStorage.dulyPaused ? "Paused" : "Live";
  $("#live").hidden = !$("#main").dataset.live;
  $("#live").textContent = $("#live").dataset.state = $("#live").hidden ? "" : label;
  const text = problem ?? wait ?? "";
  $("#offline").hidden = !text;
  $("#offline").classList.toggle("calm", !problem);
  if ($("#offline").textContent !== text) $("#offline").textContent = text;
}

async function fetchPage(address) {
  const response = await fetch(address, { signal: AbortSignal.timeout(FETCH_TIMEOUT_MS) });
  return { response, page: new DOMParser().parseFromString(await response.text(), "text/html") };
}

let updatedAt = new Date();

// Brings the page up to date if it can, and returns the new `state`.
async function update() {
  const stale = (cause) => ({ problem: `${cause} What you see is from ${updatedAt.toISOString().slice(11, 19)} UTC.` });
  const unanswered = stale("The dashboard's server is not answering.");
  const timer = setTimeout(() => state.problem || showState(unanswered), SLOW_ANSWER_MS);
  const { response, page } = await fetchPage(location.href).catch(() => ({}));
  clearTimeout(timer);
  if (!response) return unanswered;
  if (response.status === 503 && $("#problem", page)) {
    if ($("#problem")) return { problem: "The store is not answering." };
    return stale(`The store is not answering: ${$("#problem", page).textContent}`);
  }
  if (response.status >= 500) return $("#main", page) ? stale("The server failed.") : unanswered; // or a proxy says so
  if (!$("#main", page)) {
    return stale(`${$("#signed-out", page)?.textContent ?? "You are signed out."} Reload to sign in.`);
  }
  if (sessionStorage.dulyPaused) return {};
  if (isSelecting()) return { wait: "Updates wait while text is selected." };
  if (wouldMoveButton($("#main", page))) return { wait: "This page has changed. Move off the button to see how." };
  show(page);
  updatedAt = new Date();
  return {};
}

let updateNow = () => {};

async function keepUpdating() {
  for (let took = 0; ; ) {
    const pause = Math.max(UPDATE_INTERVAL_MS, 4 * Math.min(took, 2500)); // longer if the store is slow
    await new Promise((resolve) => setTimeout((updateNow = resolve), pause));
    const began = Date.now();
    if ($("#main").dataset.live && !document.hidden && !sessionStorage.dulyPaused) showState(await update());
    took = Date.now() - began;
  }
}

// A search among very many jobs returns what it has found so far. This continues it until the page is full.
async function keepSearching() {
  const stop = () => {
    delete $("#rest").dataset.more;
    $("#rest progress").hidden = $("#stop").hidden = true;
  };
  $("#stop")?.addEventListener("click", () => {
    stop();
    $("#rest [rel=next]").focus();
  });
  while ($("#rest")?.dataset.more) {
    $("#rest progress").hidden = $("#stop").hidden = false;
    const page = await fetchPage($("#rest").dataset.more).then(({ page }) => page, () => null);
    if (!$("#rest").dataset.more) return;
    if (!page || !$("#rest", page)) {
      stop();
      return showState({ problem: "The search was cut short. Press Search further to go on with it." });
    }
    $("table.jobs tbody").append(...page.querySelectorAll("table.jobs tbody tr"));
    morph($("#rest"), $("#rest", page));
    if (!$("#rest").dataset.more && !$("table.jobs tbody tr")) {
      $("#main .toolbar").remove();
      $("table.jobs").parentNode.replaceWith($(".empty", page));
    }
  }
}

function addShortcuts() {
  let last = "";
  addEventListener("keydown", (event) => {
    const isTyping = event.target.matches("input:not([type=checkbox])");
    if (isTyping && event.key === "Escape") event.target.blur();
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    if (last === "g") $(`#nav [data-key="${CSS.escape(event.key)}"]`)?.click();
    if (event.key === "/") {
      event.preventDefault();
      $("#find").focus();
    }
    last = event.key;
  });
}

function addHints() {
  const hint = document.body.appendChild(Object.assign(document.createElement("div"), { id: "hint", hidden: true }));
  const follow = (event) => {
    isTouching = event.pointerType === "touch";
    hint.textContent = event.target.dataset?.hint ?? "";
    hint.hidden = !hint.textContent;
    if (hint.hidden) return;
    const left = Math.min(event.clientX - hint.offsetWidth / 2, html.clientWidth - hint.offsetWidth - 8);
    hint.style.left = `${Math.max(8, left) + scrollX}px`;
    hint.style.top = `${event.pageY - 44}px`;
  };
  addEventListener("pointermove", follow);
  addEventListener("pointerdown", follow);
}

addEventListener("DOMContentLoaded", () => {
  const address = new URL(location);
  if (address.searchParams.has("did")) { // so that a reload does not repeat the notice
    for (const name of ["did", "again"]) address.searchParams.delete(name);
    history.replaceState(null, "", address);
    setTimeout(() => $("#notice")?.remove(), $("#notice.refusal") ? 30000 : 12000);
  }
  $("#live").onclick = () => {
    sessionStorage.dulyPaused = sessionStorage.dulyPaused ? "" : "yes";
    showState({ problem: state.problem });
    updateNow();
  };
  document.addEventListener("visibilitychange", () => updateNow());
  addEventListener("click", (event) => {
    if (event.detail > 1 && event.target.closest("form button")) event.preventDefault(); // the rest of a double click
  });
  $("#theme").hidden = false;
  $("#theme").onclick = () => {
    const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    html.dataset.theme = localStorage.dulyTheme = html.dataset.theme ? "" : systemTheme === "dark" ? "light" : "dark";
  };
  $("#every")?.addEventListener("change", (event) => {
    for (const box of document.querySelectorAll("[form=chosen][name=id]")) box.checked = event.target.checked;
  });
  addShortcuts();
  addHints();
  showState();
  keepUpdating();
  keepSearching();
});
