// Keeps the scroll position and the focus when a page is drawn again, or returned to.

import { byId, dialogById } from './dom.js';

/** @import { Move } from './place.js' */

const main = byId('main');
/** How each URL was left. @type {Map<string, {top: number, focusId: string}>} */
const positions = new Map();
let shownUrl = '';
/** It outlives its element, which is replaced whenever the page is read again. */
let focusId = '';

/** @param {Move} move @param {() => void} draw */
export function keepPosition(move, draw) {
  const now = { top: scrollY, focusId };
  positions.set(shownUrl, now);
  shownUrl = location.href;
  const start = { top: 0, focusId: '' };
  const wanted = { stay: now, back: positions.get(shownUrl) ?? start, link: start }[move];
  // The content comes later, and until then the page must be long enough to scroll there.
  main.style.minHeight = wanted.top ? `${wanted.top + innerHeight}px` : '';
  if (move === 'back' && document.activeElement instanceof HTMLElement)
    document.activeElement.blur();
  focusId = wanted.focusId;
  draw();
  scrollTo(0, wanted.top);
  settle();
}

/** @param {Element} element */
export function noteFocus(element) {
  if (main.contains(element)) focusId = element.id;
}

function settle() {
  if (!main.querySelector('[aria-busy]')) main.style.minHeight = '';
  const focused = document.activeElement;
  if (focusId && (focused === document.body || focused?.closest('dialog:not([open])')))
    document.getElementById(focusId)?.focus({ preventScroll: true });
}

history.scrollRestoration = 'manual';
main.addEventListener('focusin', ({ target }) => target instanceof Element && noteFocus(target));
main.addEventListener('focusout', ({ target }) => {
  // An element that is still there lost the focus because the user left it.
  setTimeout(() => {
    const wasLeft = target instanceof Element && target.isConnected && target.id === focusId;
    if (wasLeft && document.activeElement === document.body) focusId = '';
  });
});
dialogById('dialog').addEventListener('close', settle);
new MutationObserver(settle).observe(main, { subtree: true, attributeFilter: ['aria-busy'] });
