//go:build browser

package e2e

import (
	"context"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/input"
	"github.com/go-rod/rod/lib/proto"
	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/test/harness"
)

var screenshots = flag.String("screenshots", "", "keep pictures of the status page in this directory, and let its plots fill first")

func startChromium(t *testing.T) *rod.Browser {
	profile, err := os.MkdirTemp("", "chromium")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(profile) }) // its helpers may still be writing
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server", "--remote-debugging-port=0", "--user-data-dir=" + profile,
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	chromium := harness.Start(t, exec.CommandContext(t.Context(), "chromium", args...))
	chromium.AwaitOutput(t, "/devtools/browser/")
	_, address, _ := strings.Cut(chromium.Output(), "DevTools listening on ")
	ctx, cancel := context.WithTimeout(t.Context(), 5*harness.Patience)
	t.Cleanup(cancel)
	browser := rod.New().Context(ctx).ControlURL(strings.Fields(address)[0]).NoDefaultDevice()
	require.NoError(t, browser.Connect())
	return browser
}

func TestStatusPage(t *testing.T) {
	const markup = `<img src=x onerror="document.title='run'">&amp;'"</a>` + "\x1b[2J\u202e"
	http := harness.Address(t)
	bookies := startOn(t, "page", []string{"--id", "bookie-1", "--rack", "a", "--http", http}, []string{"--id", "bookie-2", "--rack", "a"},
		[]string{"--id", "bookie-3", "--rack", "b"}, []string{"--id", "bookie-4", "--rack", "c"})
	ctl := bookies[0].Ledgerctl(t)
	ctl.Run("", "segment", "put", "orders/2026-12", "-", "--rollover-size", "4MiB")
	for i := range 6 {
		ctl.Run(string(harness.RandomBytes(byte(i), (i%3+1)<<20)), "segment", "append", "orders/2026-12", "-")
	}
	finish := keepWriting(t, addresses(bookies), harness.Patience)

	page := startChromium(t).MustPage().MustSetViewport(1180, 860, 1, false)
	var mu sync.Mutex
	var requested, errors []string
	note := func(list *[]string, text string) {
		mu.Lock()
		defer mu.Unlock()
		*list = append(*list, text)
	}
	go page.EachEvent(func(e *proto.NetworkRequestWillBeSent) { note(&requested, e.Request.URL) },
		func(e *proto.RuntimeExceptionThrown) { note(&errors, e.ExceptionDetails.Text) }, func(e *proto.LogEntryAdded) { note(&errors, e.Entry.Text) })()
	picture := func(name string) {
		if *screenshots != "" {
			require.NoError(t, os.WriteFile(filepath.Join(*screenshots, name), page.MustScreenshotFullPage(), 0o600))
		}
	}
	page.MustNavigate("http://" + http).MustWaitLoad()
	require.Regexp(t, `(?s)4 of 4.*Pool default, rack a.*bookie-1.*free of.*bookie-2.*rack b.*rack c`, page.MustElement("#cluster").MustText())
	require.Regexp(t, `orders/2026-12\s+12 MiB\s+open\s+6\s+3/3/2`, page.MustElement("#segments").MustText())
	points := 2
	if *screenshots != "" {
		points = 58
	}
	page.MustWait(`points => ["throughput", "latency"].every(plot => {
		const line = document.querySelector("#" + plot + " path.line0");
		return line && line.getAttribute("d").split("h0").length > points && line.getBBox().y < 127;
	})`, points)
	picture("status.png")

	finish()
	run(ctl, "config set repair off")
	bookies[3].Kill()
	page.MustWait(`() => document.querySelector(".state.down") && document.querySelector("#under-replicated").textContent !== "0"`)
	follow := func(act func()) {
		loaded := page.WaitNavigation(proto.PageLifecycleEventNameLoad)
		act()
		loaded()
	}
	follow(func() { page.MustElementR("#segments a", "orders").MustClick() })
	require.Len(t, page.MustElements(".ledger"), 6)
	require.Len(t, page.MustElements(".copy.down"), 6, "every ledger has a copy in each rack")
	require.Len(t, page.MustElements(".copy.held, .copy.partial"), 12)
	page.MustSetViewport(1180, 460, 1, false)
	picture("chain.png")

	ctl.Run("x", "segment", "put", markup, "-")
	ctl.Run("x\n", "log", "append", markup)
	shown := strings.NewReplacer("\x1b", `\x1b`, "\u202e", `\u202e`).Replace(markup)
	for _, tier := range []string{"#segments", "#logs"} {
		follow(func() { page.MustElement("header a").MustClick() })
		follow(func() { page.MustElement("input").MustInput(`onerror="`).MustType(input.Enter) })
		require.Equal(t, `onerror="`, page.MustElement("input").MustText())
		links := page.MustElements(tier + " a")
		require.Len(t, links, 1)
		require.Equal(t, shown, links[0].MustText())
		require.Empty(t, page.MustElements("main img"))
		follow(func() { links[0].MustClick() })
		require.Equal(t, shown, page.MustElement("h1 .name").MustText())
		require.Equal(t, shown, page.MustEval("() => document.title").Str())
		require.Len(t, page.MustElements(".ledger"), 1)
	}

	mu.Lock()
	defer mu.Unlock()
	require.Empty(t, errors)
	require.NotEmpty(t, requested)
	for _, url := range requested {
		require.True(t, strings.HasPrefix(url, "http://"+http+"/"), url)
	}
}
