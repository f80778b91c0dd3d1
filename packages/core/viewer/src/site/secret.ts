// The token or key that this browser signed in with.
// It is not in a cookie, which the browser would hand to every other port of this host.

// Storage is by origin, and several servers may be mounted under one.
const NAME = `spanloom secret ${location.pathname}`;

/** For a browser that allows no storage. */
let held = "";

export function secret(): string {
  try {
    return localStorage.getItem(NAME) ?? held;
  } catch {
    return held;
  }
}

/** An empty one signs out. */
export function keepSecret(value: string): void {
  held = "";
  try {
    if (value) localStorage.setItem(NAME, value);
    else localStorage.removeItem(NAME);
  } catch {
    held = value;
  }
}

/** Signs in or out. The reload drops whatever an earlier key had loaded. */
export function switchSecret(value: string): void {
  keepSecret(value);
  location.reload();
}

/** Has this tab follow when another signs in or out. */
export function followOtherTabs(): void {
  addEventListener("storage", ({ key }) => key === NAME && location.reload());
}
