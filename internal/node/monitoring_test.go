package node_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/daybook-storage/daybook/internal/node"
	"github.com/daybook-storage/daybook/internal/node/access"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/tier1"
	"github.com/daybook-storage/daybook/tier2"
)

func TestMetricsCountWorkAndMatchTheDocsAlertsAndDashboard(t *testing.T) {
	s := prepare(t).start(withKafka)
	client := s.dial("writer")
	handle, err := client.Create(s.ctx, "mine/private", tier2.CreateOptions{})
	s.NoError(err)
	s.NoError(client.Write(s.ctx, handle, 0, make([]byte, 300_000)))
	s.NoError(client.Write(s.ctx, handle, 300_000, make([]byte, 5)))
	_, err = client.Read(s.ctx, handle, 1, make([]byte, 700))
	s.NoError(err)
	_, err = client.Info(s.ctx, "theirs/private")
	s.Error(err)
	logs, err := tier1.Dial(s.ctx, []string{s.Address}, tier1.Options{Credentials: s.load(s.token("writer"))})
	s.NoError(err)
	defer logs.Close()
	log, err := logs.Open(s.ctx, "mine/private", tier1.OpenOptions{})
	s.NoError(err)
	for range 10 {
		s.NoError(log.AppendAsync(s.ctx, []byte("abc"), nil))
	}
	s.NoError(log.Close(s.ctx))

	var scrape string
	harness.Await(t, "there has been an audit", func() bool {
		_, scrape = s.get(s.token("monitor"), "/metrics")
		return strings.Contains(scrape, "\ndaybook_cluster_bookies_writable 3\n")
	})
	for _, line := range []string{
		`daybook_written_bytes_total{tier="segment"} 300005`, `daybook_write_seconds_count{tier="segment"} 2`, `daybook_read_bytes_total{tier="segment"} 700`,
		`daybook_written_bytes_total{tier="log"} 30`, `daybook_refusals_total{reason="permission denied"} 1`, `daybook_metadata_connected 1`,
		`daybook_calls_total{code="OK",method="Create",service="StorageService"} 1`, `daybook_bookie_read_only{bookie="bookie-3"} 0`,
	} {
		s.Contains(scrape, "\n"+line+"\n")
	}
	s.Regexp(`daybook_bookie_added_bytes_total\{bookie="bookie-."\} 30\d{4}\n`, scrape)
	s.NotContains(scrape, "private")

	s.useTopic("t")
	_, scrape = s.get(s.token("operator"), "/metrics")
	read := func(path string) string { return harness.ReadFile(t, filepath.Join(harness.Root(), path)) }
	alerts, dashboard, page := read("deploy/alerts.yml"), read("deploy/dashboard.json"), read("docs/monitoring.md")
	s.NoError(yaml.Unmarshal([]byte(alerts), new(any)))
	s.True(json.Valid([]byte(dashboard)))
	named := regexp.MustCompile(`\b(daybook|process|go)_\w+`).FindAllString(alerts+dashboard+page, -1)
	s.NotEmpty(named)
	for _, name := range named {
		s.True(regexp.MustCompile(`(?m)^(# TYPE )?`+name+`[ {]`).MatchString(scrape), name)
	}
	for _, served := range regexp.MustCompile(`# TYPE (daybook_\w+)`).FindAllStringSubmatch(scrape, -1) {
		s.Contains(page, "`"+served[1]+"`")
	}
}

func TestPageListsOnlyWhatItsCallerMayRead(t *testing.T) {
	s := prepare(t).start()
	operator := s.dial("operator")
	for i := range 30 {
		for _, prefix := range []string{"mine/x", "theirs/x"} {
			_, err := operator.Create(s.ctx, fmt.Sprintf("%s%02d", prefix, i), tier2.CreateOptions{})
			s.NoError(err)
		}
	}
	listed := func(who, query string) (names []string, more bool) {
		code, body := s.get(s.token(who), "/?"+query)
		s.Equal(http.StatusOK, code, body)
		for _, match := range regexp.MustCompile(`">(\w+/x\d+)</a>`).FindAllStringSubmatch(body, -1) {
			names = append(names, match[1])
		}
		return names, strings.Contains(body, ">More<")
	}
	names, more := listed("viewer", "")
	s.True(len(names) == 25 && more, names)
	names, more = listed("viewer", "tier=segment&after=mine/x24")
	s.Equal([]string{"mine/x25", "mine/x26", "mine/x27", "mine/x28", "mine/x29"}, names)
	s.False(more)
	names, _ = listed("operator", "q=X07")
	s.Equal([]string{"mine/x07", "theirs/x07"}, names)
	names, _ = listed("monitor", "")
	s.Empty(names)
	for name, want := range map[string]int{"mine/x07": http.StatusOK, "theirs/x07": http.StatusForbidden, "mine/none": http.StatusNotFound} {
		code, _ := s.get(s.token("viewer"), "/chain?name="+name)
		s.Equal(want, code, name)
	}
}

func TestUnsecuredListenerHasNoProfilesAndAnswersOnlyToItsOwnNames(t *testing.T) {
	s := prepare(t)
	s.access = access.Config{}
	s.start(func(settings *node.Settings) {
		settings.Pprof, settings.Insecure, settings.HTTPHosts = false, true, []string{"status.example"}
	})
	for _, c := range []struct {
		host, path string
		want       int
	}{
		{"localhost:1", "/", http.StatusOK},
		{"[::1]", "/readyz", http.StatusOK},
		{"localhost", "/debug/pprof/", http.StatusNotFound},
		{"Status.example.:80", "/", http.StatusOK},
		{"rebound.example", "/", http.StatusMisdirectedRequest},
	} {
		request, err := http.NewRequestWithContext(s.ctx, http.MethodGet, s.HTTP+c.path, nil)
		s.NoError(err)
		request.Host = c.host
		response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
		s.NoError(err)
		s.NoError(response.Body.Close())
		s.Equal(c.want, response.StatusCode, c)
	}
}
