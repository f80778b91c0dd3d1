import { render } from "preact";
import { ComparisonFile, embeddedComparison } from "./comparison/ComparisonFile";
import { embeddedDiff, embeddedSession, embeddedSource, embeddedStories } from "./data/source";
import type { Headline } from "./data/types";
import { DiffPage } from "./diff/DiffPage";
import { counted } from "./format";
import { Link } from "./parts/Link";
import { RunTable } from "./parts/RunTable";
import { TopBar } from "./parts/TopBar";
import { useRoute } from "./route";
import { SessionPage } from "./session/SessionPage";
import { signInFromAddress } from "./site/SignIn";
import { Site } from "./site/Site";
import { Scores } from "./story/Scores";
import { StoryPage } from "./story/StoryPage";

function File({ stories }: { stories: Headline[] }) {
  const route = useRoute();
  const isList = stories.length > 1 || !!embeddedSession;
  const runId = route.run ?? (isList ? undefined : stories[0]?.run_ids[0]);
  if (runId) {
    const back = isList && (
      <Link to={{}} from={{}} class="back">
        {embeddedSession ? "Session" : "All runs"}
      </Link>
    );
    return (
      <StoryPage
        key={runId}
        source={embeddedSource}
        {...{ runId, route, back }}
        labels={() => <Scores />}
      />
    );
  }
  if (embeddedSession) return <SessionPage session={embeddedSession} />;
  return (
    <>
      <TopBar title={counted(stories.length, "run")}>
        <h1>Runs</h1>
      </TopBar>
      <main class="sheet">
        <RunTable headlines={stories} />
      </main>
    </>
  );
}

const app = document.getElementById("app") as HTMLElement;
if (embeddedDiff) render(<DiffPage diff={embeddedDiff} />, app);
else if (embeddedComparison) render(<ComparisonFile view={embeddedComparison} />, app);
else if (embeddedStories) render(<File stories={embeddedStories} />, app);
else signInFromAddress().then(() => render(<Site />, app));
