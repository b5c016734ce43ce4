// An OpenID Connect provider on loopback: provider.mjs PORT CLIENT_ID CLIENT_SECRET PEOPLE
//
// PEOPLE is a JSON object of each email's groups. The form asks for the email, and for no password.
// POST /rotate-keys changes the signing key.

import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';

import Provider from 'oidc-provider';
import MemoryAdapter from 'oidc-provider/lib/adapters/memory_adapter.js';

const [port, clientId, clientSecret, peopleJson] = process.argv.slice(2);
const people = new Map(Object.entries(JSON.parse(peopleJson)));

const TOKEN_SECONDS = 300;
const FORM = `<!doctype html><title>Sign in</title><link rel="icon" href="data:,">
<form method="post"><label>Email <input name="email"></label><button>Continue</button></form>`;

function newKey() {
  const { privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 });
  return { ...privateKey.export({ format: 'jwk' }), kid: randomUUID(), alg: 'RS256', use: 'sig' };
}

/** It signs with the first of `keys`, and publishes them all. */
function providerWith(keys) {
  return new Provider(`http://127.0.0.1:${port}`, {
    jwks: { keys },
    // The default gives each instance its own storage, so a rotation would end every session.
    adapter: (model) => new MemoryAdapter(model),
    cookies: { keys: [clientSecret] },
    clients: [
      {
        client_id: clientId,
        client_secret: clientSecret,
        grant_types: ['authorization_code', 'refresh_token'],
        // A native client may come back to any port of loopback.
        application_type: 'native',
        redirect_uris: ['http://127.0.0.1/oauth2/callback'],
      },
    ],
    claims: { email: ['email', 'email_verified'], groups: ['groups'] },
    // As companies' providers do: claims in the ID token, and a refresh token without a prompt.
    conformIdTokenClaims: false,
    issueRefreshToken: () => true,
    expiresWithSession: () => false,
    ttl: { IdToken: TOKEN_SECONDS, AccessToken: TOKEN_SECONDS },
    features: { devInteractions: { enabled: false } },
    findAccount: (_, email) => ({
      accountId: email,
      claims: () => ({ sub: email, email, email_verified: true, groups: people.get(email) }),
    }),
  });
}

/** Asks who is there, unless the provider remembers, and consents for them. */
async function interact(request, response) {
  const { session, params } = await provider.interactionDetails(request, response);
  const accountId = session?.accountId ?? new URLSearchParams(await text(request)).get('email');
  if (!people.has(accountId)) {
    response.writeHead(accountId ? 403 : 200, { 'content-type': 'text/html' }).end(FORM);
    return;
  }
  const grant = new provider.Grant({ accountId, clientId });
  grant.addOIDCScope(params.scope);
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
}

let keys = [newKey()];
let provider = providerWith(keys);

createServer((request, response) => {
  if (request.method === 'POST' && request.url === '/rotate-keys') {
    keys = [newKey(), keys[0]];
    provider = providerWith(keys);
    response.end();
  } else if (request.url.startsWith('/interaction/')) {
    interact(request, response).catch((error) => response.writeHead(400).end(String(error)));
  } else {
    provider.callback()(request, response);
  }
}).listen(Number(port), '127.0.0.1');
