import { count } from "../../format";

interface Props {
  is: number | null | undefined;
  was: number | null | undefined;
  /** The direction that is good news, if either is. */
  better?: "more" | "less";
}

/** By how much a figure has moved. Nothing, if that cannot be told. */
export function Change({ is, was, better }: Props) {
  const change = typeof is === "number" && was ? Math.round(((is - was) / Math.abs(was)) * 100) : 0;
  if (!change) return null;
  return (
    <b class="change" data-worse={better && change > 0 === (better === "less")}>
      {change > 0 ? "↑" : "↓"} {count(Math.abs(change))}%
    </b>
  );
}
