import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { Search } from "../data/search";
import type { Story } from "../data/story";
import type { SpanRow } from "../data/types";
import type { Route } from "../route";

interface Shown {
  story: Story;
  route: Route;
  selected: SpanRow;
  /** Undefined while nothing is searched for. */
  search?: Search;
}

export const ShownContext = createContext<Shown>(undefined as never);
export const useShown = () => useContext(ShownContext);
