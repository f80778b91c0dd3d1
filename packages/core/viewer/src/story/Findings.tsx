import { Link } from "../parts/Link";
import { useShown } from "./context";

const MOST_LINKS = 12;

export function Findings() {
  const { findings } = useShown().story.view;
  if (!findings.length) return null;
  return (
    <section class="findings" aria-label="Findings">
      {findings.map(({ kind, message, advice, span_ids }, place) => (
        <details key={place}>
          <summary>
            <b>{kind.replaceAll("_", " ")}</b> {message}
          </summary>
          <p>
            {advice} See:
            {span_ids.slice(0, MOST_LINKS).map((span, number) => (
              <Link key={span} to={{ span }}>
                span {number + 1}
              </Link>
            ))}
          </p>
        </details>
      ))}
    </section>
  );
}
