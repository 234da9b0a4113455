package e2e

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/daybook-storage/daybook/test/harness"
)

type composeService struct {
	Build       string
	Command     []string
	Environment map[string]string
	Volumes     []string
	Healthcheck struct{ Test []string }
}

// No container is run. Each one's host name and ports are replaced by a loopback address, and its volume by a
// directory.
func TestComposeServicesFormACluster(t *testing.T) {
	t.Parallel()
	var compose struct {
		Services map[string]composeService
		Volumes  map[string]any
	}
	require.NoError(t, yaml.Unmarshal([]byte(harness.ReadFile(t, filepath.Join(harness.Root(), "docker-compose.yml"))), &compose))
	image := harness.ReadFile(t, filepath.Join(harness.Root(), "Dockerfile"))
	directive := func(pattern string) string {
		match := regexp.MustCompile("(?m)^" + pattern + "$").FindStringSubmatch(image)
		require.NotNil(t, match, pattern)
		return match[1]
	}
	require.NotEqual(t, "0", directive(`USER (\d+):\d+`))
	zooKeeper := harness.SharedZooKeeper(t).Address + "/" + rand.Text()
	var servers []*harness.Process
	var checks []string
	for name, service := range compose.Services {
		if service.Build == "" {
			continue
		}
		volume, mount, _ := strings.Cut(service.Volumes[0], ":")
		require.Contains(t, compose.Volumes, volume)
		delete(compose.Volumes, volume)
		own := harness.Address(t)
		local := strings.NewReplacer("zookeeper:2181", zooKeeper, name+":4181", own, "0.0.0.0:4181", own, "127.0.0.1:4181", own,
			"0.0.0.0:4182", harness.Address(t), mount, t.TempDir()).Replace
		env := []string{local(directive("ENV (.*)"))}
		for key, value := range service.Environment {
			env = append(env, key+"="+local(value))
		}
		require.NotContains(t, env[0], "="+mount, "the data is on the volume")
		command := harness.Command(t, directive(`ENTRYPOINT \["(.*)"\]`), strings.Fields(local(strings.Join(service.Command, " ")))...)
		command.Env = append(os.Environ(), env...)
		servers = append(servers, harness.Start(t, command))
		require.Equal(t, "CMD", service.Healthcheck.Test[0])
		checks = append(checks, "export "+strings.Join(env, " ")+"; "+strings.Join(service.Healthcheck.Test[1:], " "))
	}
	require.Len(t, servers, 3)
	for i, server := range servers {
		server.AwaitOutput(t, harness.ReadyText)
		shell(t, ".", checks[i])
	}
	require.Contains(t, shell(t, ".", checks[0]+"; ledgerctl cluster check"), "there are 3")
	servers[0].Kill()
	shell(t, ".", "if ( "+checks[0]+" ); then exit 1; fi")
}
