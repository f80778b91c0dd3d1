// Where stories come from: the page itself, or a server. The views know only this interface.
import type { Conversation, DiffView, Headline, Large, StoryView } from "./types";

export interface Source {
  /** The story that holds this run. It is `known` itself if nothing has changed since. */
  story(runId: string, known?: StoryView): Promise<StoryView>;
  /** How soon to ask again. Absent if stories never change. */
  again?(view: StoryView): number;
}

export function block(id: string): unknown {
  const text = document.getElementById(id)?.textContent;
  return text ? JSON.parse(text) : undefined;
}

/** Undefined on a served page. */
export const embeddedStories = block("stories") as Headline[] | undefined;

export const embeddedSession = block("session") as Conversation | undefined;

export const embeddedDiff = block("diff") as DiffView | undefined;

export async function inflated<T>(value: Large<T>): Promise<T> {
  if (typeof value !== "string") return value;
  const text = atob(value);
  const bytes = new Uint8Array(text.length);
  for (let place = 0; place < text.length; place++) bytes[place] = text.charCodeAt(place);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

/** An address may give only the beginning of an id, as the commands do. */
export const isNamedBy = (id: string, given: string) => id.startsWith(given.toLowerCase());

export const embeddedSource: Source = {
  async story(runId) {
    const places = (embeddedStories ?? []).flatMap(({ run_ids }, place) =>
      run_ids.some((id) => isNamedBy(id, runId)) ? [place] : [],
    );
    if (!places.length) throw new Error("This file does not hold that run.");
    if (places.length > 1)
      throw new Error(`Several runs begin with ${runId}; give more of the id.`);
    return inflated(block(`story-${places[0]}`) as Large<StoryView>);
  },
};
