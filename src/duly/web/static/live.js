// Every page works without this file. It adds live updates, shortcuts, the choice of theme, and hints on charts.
"use strict";

const UPDATE_INTERVAL_MS = 2000;
const FETCH_TIMEOUT_MS = 15000;
const $ = (selector, root = document) => root.querySelector(selector);
const html = document.documentElement;

html.dataset.theme = localStorage.dulyTheme ?? ""; // before the first paint

const keyOf = (node) => `${node.nodeName} ${node.dataset?.row ?? ""}`;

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

let pointedAt = 0;

// Whether an update would disturb the user, who is selecting text or about to click a button.
function isBusy() {
  const selection = getSelection();
  const isSelecting = !selection.isCollapsed && selection.containsNode($("#main"), true);
  const isAiming = Date.now() - pointedAt < UPDATE_INTERVAL_MS && $("#main button:hover");
  return isSelecting || isAiming;
}

function showState(problem) {
  const isPaused = Boolean(sessionStorage.dulyPaused);
  $("#live").hidden = !$("#main").dataset.live;
  $("#live").textContent = isPaused ? "Paused" : problem ? "Stale" : "Live";
  $("#live").dataset.state = $("#live").textContent;
  $("#offline").hidden = !problem;
  if ($("#offline").textContent !== (problem ?? "")) $("#offline").textContent = problem ?? "";
}

async function fetchPage(address) {
  const response = await fetch(address, { signal: AbortSignal.timeout(FETCH_TIMEOUT_MS) });
  return { response, page: new DOMParser().parseFromString(await response.text(), "text/html") };
}

let updatedAt = new Date();

async function update() {
  const since = `What you see is from ${updatedAt.toLocaleTimeString()}.`;
  let response, page;
  try {
    ({ response, page } = await fetchPage(location.href));
  } catch {
    return showState(`The dashboard's server is not answering. ${since}`);
  }
  if (response.status === 503 && $("#problem", page)) {
    return showState($("#problem") ? null : `The store is not answering: ${$("#problem", page).textContent} ${since}`);
  }
  if (!$("#main", page) || response.status >= 500) {
    const signedOut = `${$("#signed-out", page)?.textContent ?? "You are signed out."} Reload to sign in.`;
    const cause = response.status >= 500 ? "The server failed." : signedOut;
    return showState(`${cause} ${since}`);
  }
  if (!isBusy()) {
    for (const part of ["#nav", "#main", "title"]) morph($(part), $(part, page));
    updatedAt = new Date();
  }
  showState();
}

async function keepUpdating() {
  for (let took = 0; ; ) {
    const pause = Math.max(UPDATE_INTERVAL_MS, 4 * Math.min(took, 2500)); // longer if the store is slow
    await new Promise((resolve) => setTimeout(resolve, pause));
    const began = Date.now();
    if ($("#main").dataset.live && !document.hidden && !sessionStorage.dulyPaused) await update();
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
      return showState("The search was cut short. Press Search further to go on with it.");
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
    pointedAt = Date.now();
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
    setTimeout(() => $("#notice")?.remove(), 8000);
  }
  $("#live").onclick = () => {
    sessionStorage.dulyPaused = sessionStorage.dulyPaused ? "" : "yes";
    showState();
  };
  $("#theme").hidden = false;
  $("#theme").onclick = () => {
    const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    html.dataset.theme = localStorage.dulyTheme = html.dataset.theme ? "" : systemTheme === "dark" ? "light" : "dark";
  };
  $("#every")?.addEventListener("change", (event) => {
    for (const box of document.querySelectorAll("[form=chosen]")) box.checked = event.target.checked;
  });
  addShortcuts();
  addHints();
  showState();
  keepUpdating();
  keepSearching();
});
