// The token or key that this browser signed in with.
// It is not in a cookie, which the browser would hand to every other port of this host.

// Storage is by origin, and several servers may be mounted under one.
const NAME = `spanloom secret ${location.pathname}`;

/** Undefined in a browser that allows no storage. */
function stored(): string | undefined {
  try {
    return localStorage.getItem(NAME) ?? "";
  } catch {
    return undefined;
  }
}

function store(value: string): void {
  try {
    if (value) localStorage.setItem(NAME, value);
    else localStorage.removeItem(NAME);
  } catch {}
}

/** A page keeps the one that it began with, so all that it shows comes from one key. */
let held = stored() ?? "";

export const secret = (): string => held;

/** What a reader with a read key scores with. It is kept until a reload, and never stored. */
export const writeKey = { value: "" };

/** Signs in, before anything has been loaded. */
export function keepSecret(value: string): void {
  held = value;
  store(value);
}

/** Signs in, or out with an empty one. The reload drops whatever an earlier key had loaded. */
export function switchSecret(value: string): void {
  store(value);
  location.reload();
}

/** Has this tab follow when another signs in or out. */
export function followOtherTabs(): void {
  const follow = () => (stored() ?? held) === held || location.reload();
  addEventListener("storage", follow);
  // A page that the browser had put to sleep has missed that event.
  addEventListener("pageshow", ({ persisted }) => persisted && follow());
  document.addEventListener("resume", follow);
}
