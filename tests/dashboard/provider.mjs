// An OpenID provider on loopback. Any password logs in; the part of the name after "+" is the user's group.
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { createRequire } from "node:module";

const [modules, port, redirect, certificate, key] = process.argv.slice(2);
const { default: Provider } = await import(createRequire(`${modules}/`).resolve("oidc-provider"));
const provider = new Provider(`https://127.0.0.1:${port}`, {
  clients: [{ client_id: "muster", client_secret: "a secret/with+signs", redirect_uris: [redirect] }],
  claims: { email: ["email", "email_verified"], groups: ["groups"] },
  findAccount: (_, id) => ({
    accountId: id,
    claims: () => ({ sub: id, email: `${id}@example.com`, email_verified: true, groups: id.split("+").slice(1) }),
  }),
});
const tls = { cert: readFileSync(certificate), key: readFileSync(key) };
createServer(tls, provider.callback()).listen(port, "127.0.0.1", () => console.log("listening"));
