package cli

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cast"
	"github.com/spf13/pflag"
	"github.com/spf13/viper"
)

// ConfigFlag names the config file, in a command that has one.
const ConfigFlag = "config"

// LoadConfig fills the flags that were not given from the environment and the
// config file. Values go through the flags' own parsers, so all three agree.
func LoadConfig(flags *pflag.FlagSet) error {
	settings := viper.New()
	settings.SetEnvPrefix("DAYBOOK")
	settings.SetEnvKeyReplacer(strings.NewReplacer("-", "_"))
	settings.AutomaticEnv()
	var path string
	if flag := flags.Lookup(ConfigFlag); flag != nil {
		path = cmp.Or(flag.Value.String(), settings.GetString(ConfigFlag))
	}
	if path != "" {
		settings.SetConfigFile(path)
		settings.SetConfigType(strings.ToLower(strings.TrimPrefix(filepath.Ext(path), ".")))
		if err := settings.ReadInConfig(); err != nil {
			return fmt.Errorf("config file %s: %w", path, err)
		}
		for _, key := range settings.AllKeys() {
			if flags.Lookup(key) == nil {
				return fmt.Errorf("config file %s: unknown key %q; keys are spelled like this command's flags", path, key)
			}
		}
	}
	var failures error
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed || !settings.IsSet(flag.Name) {
			return
		}
		value, err := cast.ToStringE(settings.Get(flag.Name))
		if err == nil {
			err = flags.Set(flag.Name, strings.TrimSpace(value))
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s in the environment or config file: %w", flag.Name, err))
		}
	})
	return failures
}
