// The screens whose data comes from a plug-in.

import { useLoaded } from "../parts/loading";
import { ask } from "./api";

/** The names of those that are installed, once the server has said. */
export function useOffered(): string[] | undefined {
  return useLoaded(
    () => ask<string[]>("ui/screens/offered"),
    [],
    () => false,
  ).value;
}
