// Where stories come from. The views know only this interface.
import { parse } from "./json";
import type { Headline, StoryView } from "./types";

export interface Source {
  stories(): Promise<Headline[]>;
  /** The story that holds this run. */
  story(runId: string): Promise<StoryView>;
}

export function block(id: string): unknown {
  const text = document.getElementById(id)?.textContent;
  return text ? parse(text) : undefined;
}

export function embeddedSource(): Source {
  const headlines = block("stories") as Headline[];
  return {
    stories: async () => headlines,
    async story(runId) {
      const place = headlines.findIndex((each) => each.run_ids.includes(runId));
      if (place < 0) throw new Error("This file does not hold that run.");
      return block(`story-${place}`) as StoryView;
    },
  };
}
