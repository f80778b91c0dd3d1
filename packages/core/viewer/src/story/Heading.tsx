import { count, counted, localTime, shortId } from "../format";
import { Status } from "../parts/badges";
import { Link } from "../parts/Link";
import { Spent } from "../parts/Spent";
import { useShown } from "./context";

export function Heading() {
  const { headline, chapters, calls, error_count, spans } = useShown().story.view;
  const { session_id } = headline;
  const facts = [shortId(headline), localTime(headline.started_at), headline.project];
  const release = chapters.at(-1)?.release;
  if (release) facts.push(`release ${release}`);
  if (session_id) facts.push(`session ${session_id}`);
  const firstError = spans.find((span) => span.status === "error");
  return (
    <>
      <div class="title">
        <div>
          <h1>{headline.name}</h1>
          <Status of={headline.status} />
          {headline.status === "ok" && firstError && (
            <Link to={{ span: firstError.id }} class="recovered">
              recovered from {counted(error_count, "error")}
            </Link>
          )}
        </div>
        <p title={facts.join(" · ")}>{facts.join(" · ")}</p>
      </div>
      <dl class="metrics">
        <div>
          <dt>Time</dt>
          <dd>{headline.time || "not ended"}</dd>
        </div>
        <div>
          <dt>Model calls</dt>
          <dd>{count(calls)}</dd>
        </div>
        <Spent of={headline} />
      </dl>
    </>
  );
}
