import { render } from "preact";
import { embeddedSource, type Source } from "./data/source";
import { Link } from "./parts/Link";
import { Pending, useLoaded } from "./parts/loading";
import { RunTable } from "./parts/RunTable";
import { TopBar } from "./parts/TopBar";
import { useRoute } from "./route";
import { StoryPage } from "./story/StoryPage";

function File({ source }: { source: Source }) {
  const route = useRoute();
  const stories = useLoaded(() => source.stories(), []);
  if (!stories.value) return <Pending of={stories} />;
  const isList = stories.value.length > 1;
  const runId = route.run ?? (isList ? undefined : stories.value[0]?.run_ids[0]);
  if (runId) {
    const back = isList && (
      <Link to={{}} from={{}} class="back">
        All runs
      </Link>
    );
    return <StoryPage key={runId} source={source} runId={runId} route={route} back={back} />;
  }
  return (
    <>
      <TopBar>
        <h1>Runs</h1>
      </TopBar>
      <main class="sheet">
        <RunTable headlines={stories.value} />
      </main>
    </>
  );
}

render(<File source={embeddedSource()} />, document.getElementById("app") as HTMLElement);
