"use strict";
// The page is complete without this. It adds values on hover and by keyboard, zooming, and the choice of theme.
const tip = document.getElementById("tip");
let current = null;

function hideTip() {
  current?.classList.remove("current");
  current = null;
  tip.hidden = true;
}

function showTip(mark, pointer) {
  if (mark !== current) {
    hideTip();
    current = mark;
    mark.classList.add("current");
    tip.hidden = false;
    tip.replaceChildren(...mark.dataset.tip.split("\n").map((line) => {
      const row = document.createElement("div");
      for (const text of line.split("\t")) row.appendChild(document.createElement("span")).textContent = text;
      return row;
    }));
  }
  const box = mark.getBoundingClientRect();
  const x = pointer ? pointer.clientX : box.left + box.width / 2;
  const y = pointer ? pointer.clientY : box.top + box.height / 2;
  const room = document.documentElement.clientWidth;
  const left = x + 16 + tip.offsetWidth < room ? x + 16 : Math.max(x - 16 - tip.offsetWidth, 4);
  const top = y + 16 + tip.offsetHeight < innerHeight ? y + 16 : Math.max(y - 16 - tip.offsetHeight, 4);
  tip.style.transform = `translate(${left + scrollX}px, ${top + scrollY}px)`;
}

for (const type of ["pointermove", "pointerdown"]) {
  document.addEventListener(type, (event) => {
    const mark = event.target.closest?.("[data-tip]");
    if (mark) showTip(mark, event);
    else hideTip();
  });
}

// In a tree and a flame graph the rows and frames take the focus. Elsewhere it stays on the picture.
const HOLDERS = ".tree .row, .flame button";
const lastVisited = new WeakMap(); // For each element that has had the focus, so that the pointer does not move it.
const shownIn = (parent, selector) => [...parent.querySelectorAll(selector)].filter((each) => each.checkVisibility());
const holderOf = (mark) => mark.closest(HOLDERS) ?? mark.closest("[data-explore]");
const marksOf = (element) => (element.dataset.tip ? [element] : shownIn(element, "[data-tip]"));

function visit(mark) {
  const holder = holderOf(mark);
  lastVisited.set(holder, mark);
  holder.focus({ preventScroll: true });
  mark.scrollIntoView({ block: "nearest" });
  showTip(mark);
}

function markAtFocus(focused) {
  return lastVisited.get(focused) ?? (focused.matches(HOLDERS) ? marksOf(focused)[0] : undefined);
}

// The next row of a tree, or the frame that calls this one or is called by it.
function aboveOrBelow(picture, focused, step) {
  const level = focused.closest(".level");
  if (!level) {
    const rows = shownIn(picture, HOLDERS);
    return rows[rows.indexOf(focused) + step];
  }
  const own = focused.getBoundingClientRect();
  const overlap = (frame) => {
    const box = frame.getBoundingClientRect();
    return Math.min(box.right, own.right) - Math.max(box.left, own.left);
  };
  const next = step > 0 ? level.nextElementSibling : level.previousElementSibling;
  return next && shownIn(next, "button").filter((each) => overlap(each) > 0.5).sort((a, b) => overlap(b) - overlap(a))[0];
}

document.addEventListener("focusin", ({ target }) => {
  const mark = target.matches?.(":focus-visible") && markAtFocus(target);
  if (mark) showTip(mark);
});
document.addEventListener("focusout", ({ target }) => {
  if (target.contains(current)) hideTip();
});
document.addEventListener("click", ({ target }) => {
  const mark = target.closest("[data-explore] [data-tip]");
  if (mark) lastVisited.set(holderOf(mark), mark);
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") return hideTip();
  const picture = event.target.closest?.("[data-explore]");
  if (!picture || event.altKey || event.ctrlKey || event.metaKey) return;
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step && picture.querySelector(HOLDERS)) {
    event.preventDefault();
    const holder = aboveOrBelow(picture, event.target, step);
    const [mark] = holder ? marksOf(holder) : [];
    return mark ? visit(mark) : holder?.focus();
  }
  const marks = marksOf(picture);
  const now = marks.indexOf(markAtFocus(event.target));
  const stride = event.shiftKey ? 10 : 1;
  const next = { ArrowRight: now + stride, ArrowLeft: now - stride, Home: 0, End: marks.length }[event.key];
  if (next === undefined || !marks.length) return;
  event.preventDefault();
  visit(marks[Math.min(Math.max(next, 0), marks.length - 1)]);
});

for (const flame of document.querySelectorAll(".flame")) {
  flame.addEventListener("click", ({ target }) => {
    const chosen = target.closest("button");
    if (!chosen) return;
    const start = Number(chosen.dataset.left);
    const scale = 100 / (Number(chosen.dataset.width) || 100);
    for (const frame of flame.querySelectorAll("button")) {
      const edge = (Number(frame.dataset.left) - start) * scale;
      const left = Math.max(edge, 0);
      const right = Math.min(edge + frame.dataset.width * scale, 100);
      frame.hidden = right - left < 0.1;
      Object.assign(frame.style, { left: `${left}%`, width: `${Math.max(right - left, 0)}%` });
    }
    flame.classList.toggle("zoomed", scale > 1);
  });
}

// A sandboxed frame, and a browser that blocks site data, refuse the storage.
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

const THEME_KEY = "diagnose-theme";
const theme = document.getElementById("theme");
const darkSystem = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = () => (darkSystem.matches ? "dark" : "light");
let chosenTheme = withStorage((storage) => storage.getItem(THEME_KEY));
const otherTheme = () => ((chosenTheme ?? systemTheme()) === "dark" ? "light" : "dark");

function showTheme() {
  document.documentElement.dataset.theme = chosenTheme ?? "";
  theme.textContent = otherTheme() === "dark" ? "Dark theme" : "Light theme";
}

theme.addEventListener("click", () => {
  chosenTheme = otherTheme() === systemTheme() ? null : otherTheme(); // Then it follows the system again.
  withStorage((storage) => (chosenTheme ? storage.setItem(THEME_KEY, chosenTheme) : storage.removeItem(THEME_KEY)));
  showTheme();
});
darkSystem.addEventListener("change", showTheme);
showTheme();
theme.hidden = false;

// A link within a frame's own document would load the notebook around it.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link || window === window.top) return;
  event.preventDefault();
  document.querySelector(link.getAttribute("href")).scrollIntoView();
});
