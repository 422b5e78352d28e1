// Requests to the job. The token lasts as long as the tab, and is never in an address or a cookie.

const TOKEN = "samestream-token";
const PATIENCE_MS = 12_000;

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const keepToken = (token) => sessionStorage.setItem(TOKEN, token);

/** Posts `body` if there is one. Paths are relative, so that a proxy may serve the page below its root. */
export async function request(path, { body, reviver } = {}) {
  const headers = { "Content-Type": "application/json" };
  if (hasToken()) headers.Authorization = `Bearer ${sessionStorage.getItem(TOKEN)}`;
  const method = body === undefined ? "GET" : "POST";
  const response = await fetch(path, { method, headers, body, signal: AbortSignal.timeout(PATIENCE_MS) });
  const answer = JSON.parse(await response.text(), reviver);
  if (!response.ok) throw new Refusal(response.status, answer.error);
  return answer;
}
