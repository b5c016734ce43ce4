// Calls to the server. The token is kept by origin, so a link needs none to work in another tab.

/** @import { Session } from './types.js' */

export class ApiError extends Error {
  /** @param {number} status @param {string} message @param {[string, string]} [field] The name and value of the box at fault. */
  constructor(status, message, field) {
    super(message);
    this.status = status;
    this.field = field;
  }
}

/** @type {Session} */
export const session = { environment: '', archive: '', may: [], name: null, teams: [] };

/** @param {string} text The printed link, or only its token. */
export function adoptToken(text) {
  const token = /(?:^|token=)([0-9a-f]{48})$/.exec(text.trim())?.[1];
  if (token) localStorage.setItem('token', token);
  return Boolean(token);
}

/** @param {string} url @param {RequestInit} options */
async function send(url, options) {
  const token = localStorage.getItem('token');
  const headers = {
    // A sign-in proxy then answers 401, and no other site can add the second.
    Accept: 'application/json',
    'X-Requested-With': 'dlq-sink',
    ...(token && !session.name && { Authorization: `Bearer ${token}` }),
  };
  const response = await fetch(url, { ...options, headers, redirect: 'manual' }).catch(() => {
    throw new ApiError(0, 'The console does not answer. Is “dlq-sink ui” still running?');
  });
  if (response.ok) return response;
  // Only a proxy redirects, to its sign-in page, or answers without a reason.
  const status = response.type === 'opaqueredirect' ? 401 : response.status;
  const { error, field } = await response.json().catch(() => ({}));
  const byProxy = status === 401 ? 'Your session has ended.' : `The proxy answered ${status}.`;
  throw new ApiError(status, error ?? byProxy, field);
}

/** @returns {never} */
function brokeOff() {
  throw new ApiError(0, 'The console broke off its answer.');
}

/** @param {string} call @param {RequestInit} options */
async function ask(call, options) {
  return (await send(`/api/${call}`, options)).json().catch(brokeOff);
}

/** A message's body, whole or not at all. @param {string} id */
export async function getBody(id) {
  const cut = () => {
    throw new ApiError(0, 'It broke off: the store failed, or the stored body is damaged.');
  };
  const response = await send(`/api/download?id=${id}`, {}).catch((error) =>
    error.status ? Promise.reject(error) : cut(),
  );
  return response.blob().catch(cut);
}

/**
 * @template T
 * @param {string} call
 * @param {URLSearchParams} [query]
 * @param {AbortSignal} [signal]
 * @returns {Promise<T>}
 */
export function get(call, query, signal) {
  return ask(`${call}?${query ?? ''}`, { signal });
}

/**
 * @template T
 * @param {string} call
 * @param {object} body
 * @returns {Promise<T>}
 */
export function post(call, body = {}) {
  return ask(call, { method: 'POST', body: JSON.stringify(body) });
}
