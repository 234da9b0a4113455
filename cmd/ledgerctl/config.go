package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/internal/rpc/failover"
)

type settingJSON struct {
	Name    string `json:"name"`
	Value   string `json:"value"`
	Default bool   `json:"default"`
}

func (a *app) configGet() *cobra.Command {
	return command("get [NAME]", "Show the cluster's settings, or the value of one", a.dialAdmin,
		func(ctx context.Context, set *failover.Set, args []string) error {
			response, err := callAdmin(ctx, set, adminv1.AdminServiceClient.GetSettings, &adminv1.GetSettingsRequest{})
			if err != nil {
				return err
			}
			all := []settingJSON{}
			rows := []row{{"NAME", "VALUE", "FROM", "MEANING"}}
			for _, s := range response.Settings {
				setting := settingJSON{s.Name, s.Value, s.IsDefault}
				if slices.Contains(args, s.Name) {
					return a.show(setting, row{s.Value})
				}
				from := "cluster"
				if s.IsDefault {
					from = "default"
				}
				all = append(all, setting)
				rows = append(rows, row{s.Name, s.Value, from, s.Meaning})
			}
			if len(args) > 0 {
				return fmt.Errorf("no such setting: %q; `ledgerctl config get` lists them", args[0])
			}
			return a.show(all, rows...)
		})
}

func (a *app) configSet() *cobra.Command {
	return command("set NAME VALUE", "Change a setting on every server, at once", a.dialAdmin,
		func(ctx context.Context, set *failover.Set, args []string) error {
			if args[1] == "" {
				return errors.New("the value is empty; to restore the default, use `ledgerctl config unset`")
			}
			return a.storeSetting(ctx, set, args[0], args[1])
		})
}

func (a *app) configUnset() *cobra.Command {
	return command("unset NAME", "Return a setting to its default", a.dialAdmin,
		func(ctx context.Context, set *failover.Set, args []string) error {
			return a.storeSetting(ctx, set, args[0], "")
		})
}

// storeSetting changes a setting. An empty value returns it to its default.
func (a *app) storeSetting(ctx context.Context, set *failover.Set, name, value string) error {
	_, err := callAdmin(ctx, set, adminv1.AdminServiceClient.SetSetting, &adminv1.SetSettingRequest{Name: name, Value: value})
	return a.showSuccess(name, 0, err)
}
