import type { ComponentChildren } from "preact";
import { useMemo } from "preact/hooks";
import type { Source } from "../data/source";
import { Story } from "../data/story";
import type { SpanRow, StoryView } from "../data/types";
import { shortId } from "../format";
import { Inspector } from "../inspector/Inspector";
import { useKeys } from "../parts/keys";
import { Link } from "../parts/Link";
import { PendingPage, useLoaded } from "../parts/loading";
import { TopBar } from "../parts/TopBar";
import { go, type Route } from "../route";
import { CostView } from "../views/CostView";
import { GraphView } from "../views/GraphView";
import { LanesView } from "../views/LanesView";
import { TreeView } from "../views/TreeView";
import { ShownContext } from "./context";
import { Findings } from "./Findings";
import { Heading } from "./Heading";
import { SearchBox } from "./SearchBox";
import { Summary } from "./Summary";

const VIEWS = [
  { key: "tree", title: "Tree", View: TreeView },
  { key: "lanes", title: "Lanes", View: LanesView },
  { key: "graph", title: "Graph", View: GraphView },
  { key: "cost", title: "Cost", View: CostView },
] as const;

interface Props {
  source: Source;
  runId: string;
  route: Route;
  back: ComponentChildren;
  actions?(runIds: string[]): ComponentChildren;
  /** Stands above the summary: the run's session, user and scores. */
  labels?(view: StoryView): ComponentChildren;
}

function onShortcut(key: string): boolean {
  const view = VIEWS[Number(key) - 1];
  if (view) go({ view: view.key }, "push");
  if (key === "/") document.getElementById("search")?.focus();
  return !!view || key === "/";
}

export function StoryPage({ source, runId, route, back, actions, labels }: Props) {
  const loaded = useLoaded<StoryView>((known) => source.story(runId, known), [runId], source.again);
  const story = useMemo(() => loaded.value && new Story(loaded.value), [loaded.value]);
  useKeys(onShortcut);
  if (!story) return <PendingPage of={loaded} back={back} />;
  const { headline, account, spans, notes, prices, has_content } = story.view;
  const search = story.search(route.find);
  const cause = account.findLast((line) => line.status === headline.status)?.span_id;
  const selected =
    story.span(route.span) ?? story.span(search?.found[0] ?? cause) ?? (spans[0] as SpanRow);
  const { key, View } = VIEWS.find((view) => view.key === route.view) ?? VIEWS[0];
  return (
    <ShownContext.Provider value={{ story, route, selected, search }}>
      <TopBar title={`${headline.name} ${shortId(headline)}`}>
        {back}
        <Heading />
        {actions?.(story.view.headline.run_ids)}
      </TopBar>
      <main class="story">
        <div class="stage">
          <div class="lead">
            {labels?.(story.view)}
            <Summary />
            <Findings />
          </div>
          <div class="tabs">
            <nav aria-label="Views">
              {VIEWS.map((view) => (
                <Link key={view.key} to={{ view: view.key }} isCurrent={view.key === key}>
                  {view.title}
                </Link>
              ))}
            </nav>
            <SearchBox />
          </div>
          <View />
        </div>
        <Inspector />
      </main>
      <footer>
        <div>
          {!has_content && <p>Prompts and results are left out of this page.</p>}
          {notes.slice(0, 3).map((note) => (
            <p key={note}>{note}</p>
          ))}
          {notes.length > 3 && <p>And {notes.length - 3} more notes: see each span.</p>}
          <p>{prices || (!headline.cost_usd && "No call was priced.")}</p>
        </div>
        <p class="keys">
          <kbd>1</kbd>–<kbd>4</kbd> views <kbd>↑</kbd>
          <kbd>↓</kbd> move <kbd>/</kbd> search
        </p>
      </footer>
    </ShownContext.Provider>
  );
}
