import { useState } from "preact/hooks";
import { check, type Refusal } from "./api";
import { followOtherTabs, keepSecret, secret, switchSecret } from "./secret";

const WORDS = {
  token: {
    label: "Token",
    placeholder: "The token, or the whole address",
    ended: "Your token no longer holds. The server has a new one after every restart.",
    wrong: "This is not the server's token. It has a new one after every restart.",
  },
  key: {
    label: "Key",
    placeholder: "sk-loom-…",
    ended: "Your key is unknown here, or has been revoked.",
    wrong: "This key is unknown or revoked.",
  },
};
const WRITE_ONLY = "This key may only write. To view runs, you need a read or admin key.";

/** Takes the token out of the address, so that no link, bookmark or step back holds it. */
function takeToken(): string | null {
  const given = new URLSearchParams(location.hash.slice(1));
  const token = given.get("token");
  if (token !== null) {
    given.delete("token");
    const rest = given.toString();
    history.replaceState(null, "", location.href.split("#")[0] + (rest && `#${rest}`));
  }
  return token;
}

/** The address's token, unless it is an old one that would sign every tab out. */
async function offeredToken(): Promise<string | null> {
  const token = takeToken();
  if (!token || !secret()) return token;
  return check(token).then(
    () => token,
    ({ status }: Refusal) => (status === 401 ? null : token),
  );
}

/** Signs in with the token in the address, now and whenever one is pasted there. */
export async function signInFromAddress(): Promise<void> {
  followOtherTabs();
  addEventListener("hashchange", async () => {
    const token = await offeredToken();
    if (token) switchSecret(token);
  });
  const token = await offeredToken();
  if (token) keepSecret(token);
}

/** `reason` is why the server refused. */
export function SignIn({ reason }: { reason: string }) {
  const hasToken = reason.includes("token");
  const words = hasToken ? WORDS.token : WORDS.key;
  const [failure, setFailure] = useState(secret() ? words.ended : "");
  function explain({ status, message }: Refusal): string {
    if (status === 401) return words.wrong;
    // A 403 may also be about the address that this page was opened at.
    return message.includes("write key") ? WRITE_ONLY : message;
  }
  function onSubmit(event: Event) {
    event.preventDefault();
    const typed = String(new FormData(event.target as HTMLFormElement).get("key"));
    const given = typed.replace(/^.*#token=/, "").trim() || "-";
    check(given).then(
      () => switchSecret(given),
      (refusal: Refusal) => setFailure(explain(refusal)),
    );
  }
  return (
    <main class="welcome">
      <h1>Sign in to Spanloom</h1>
      {hasToken ? (
        <>
          <p>
            Look in the terminal where <code>spanloom ui</code> runs. It printed an address like
            this one. Open that, or paste it below.
          </p>
          <pre>{`${location.origin}/#token=…`}</pre>
          <p>
            If it has scrolled away, run the same command in another terminal. It prints the address
            again.
          </p>
        </>
      ) : (
        <p>
          You need a read or admin key, from <code>spanloom keys create</code>.
        </p>
      )}
      <form onSubmit={onSubmit}>
        <input
          name="key"
          type="password"
          aria-label={words.label}
          placeholder={words.placeholder}
          required
        />
        <button type="submit" class="primary">
          Sign in
        </button>
      </form>
      <p class="wrong" role="alert">
        {failure}
      </p>
    </main>
  );
}
