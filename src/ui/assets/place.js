// Where the user is. The URL holds all of it, so any view can be pasted to a colleague.

/** @typedef {Record<string, string | string[] | null>} Changes `null` takes a parameter away. */

/** The filters in the URL, without its page and order. */
export function currentFilter() {
  return changed(new URLSearchParams(location.search), { page: null, order: null });
}

/** @param {URLSearchParams} query @param {Changes} changes */
export function changed(query, changes) {
  const result = new URLSearchParams(query);
  for (const [name, values] of Object.entries(changes)) {
    result.delete(name);
    for (const value of [values ?? []].flat()) result.append(name, value);
  }
  return result;
}

/** @param {string} path @param {URLSearchParams} query */
export function href(path, query) {
  return query.size ? `${path}?${query}` : path;
}

/** A link to `path` that keeps the filters. @param {string} path @param {Changes} changes */
export function filtered(path, changes = {}) {
  return href(path, changed(currentFilter(), changes));
}

/** A link to one message that remembers the list. @param {string} id */
export function messageHref(id) {
  return `/messages/${encodeURIComponent(id)}${location.search}`;
}

/** @param {string} url */
export function go(url) {
  history.pushState(null, '', url);
  dispatchEvent(new Event('navigated'));
}

/** Reads the current view again. */
export function refresh() {
  dispatchEvent(new Event('stale'));
}
