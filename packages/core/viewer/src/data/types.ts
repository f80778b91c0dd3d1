// What Python sends. Every figure is worked out there, and structs.ts is generated from it.
import type * as structs from "./structs";

export type * from "./structs";

/** A recorded value as JSON, in which `{"$": hash}` stands for a text of the pool. */
export type Packed = string;

/** In a file, a large value is gzipped and written in base 64. */
export type Large<T> = T | string;

export type StoryView = Omit<structs.StoryView, "lanes"> & { lanes: Large<structs.Lanes> };

/** Null for the token, and where the server asks for nothing. */
export type Key = { role: string; project: string } | null;

/** A value that a filter offers, and how many runs have it, if that is known. */
export type Offer = [string, number | null];
