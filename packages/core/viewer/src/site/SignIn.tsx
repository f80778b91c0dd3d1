import { useState } from "preact/hooks";
import { ask } from "./api";

export function SignIn({ onDone }: { onDone(): void }) {
  const [failure, setFailure] = useState("");
  function onSubmit(event: Event) {
    event.preventDefault();
    const key = String(new FormData(event.target as HTMLFormElement).get("key")).trim();
    const headers = { Authorization: `Bearer ${encodeURIComponent(key)}` };
    ask("ui/sign-in", {}, { method: "POST", headers }).then(onDone, (e) => setFailure(e.message));
  }
  return (
    <main class="welcome">
      <h1>Sign in to Spanloom</h1>
      <p>
        You need a read or admin key, from <code>spanloom keys create</code>.
      </p>
      <form onSubmit={onSubmit}>
        <input name="key" type="password" aria-label="Key" placeholder="sk-loom-…" required />
        <button type="submit" class="primary">
          Sign in
        </button>
      </form>
      <p class="failure" role="alert">
        {failure}
      </p>
    </main>
  );
}
