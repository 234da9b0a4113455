package kafka

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/kafka/topic"
)

const minInsync = "min.insync.replicas"

// fixedSettings are Kafka's topic settings of which Daybook supports only one value.
var fixedSettings = map[string]string{
	"cleanup.policy":                 "delete",
	"compression.type":               "producer",
	"message.timestamp.type":         "CreateTime",
	"unclean.leader.election.enable": "false",
}

func parseSetting(setting topic.Setting, text *string) (int64, error) {
	if text != nil {
		value, err := strconv.ParseInt(strings.TrimSpace(*text), 10, 64)
		if err == nil && value >= setting.Min && value <= setting.Max {
			return value, nil
		}
	}
	return 0, fmt.Errorf("%w: %s is a whole number from %d to %d", kerr.InvalidConfig, setting.Name, setting.Min, setting.Max)
}

// configure sets one setting in a topic's record, or restores the setting's default if text is nil.
func configure(record *recordsv1.Topic, name string, text *string) error {
	if only, isFixed := fixedSettings[name]; isFixed {
		if text != nil && strings.TrimSpace(*text) != only {
			return fmt.Errorf("%w: Daybook does not support %s=%.100s, only %s", kerr.InvalidConfig, name, *text, only)
		}
		return nil
	}

	i := slices.IndexFunc(topic.Settings, func(s topic.Setting) bool { return s.Name == name })
	switch {
	case name == minInsync:
		return fmt.Errorf("%w: %s is set when a topic is created", kerr.InvalidConfig, name)
	case i < 0:
		return fmt.Errorf("%w: Daybook does not support the setting %.100s", kerr.InvalidConfig, name)
	case text == nil:
		delete(record.Settings, name)
		return nil
	}

	if record.Settings == nil {
		record.Settings = map[string]int64{}
	}
	value, err := parseSetting(topic.Settings[i], text)
	record.Settings[name] = value
	return err
}

// configsOf returns all settings of a topic, as DescribeConfigs shows them.
func configsOf(t *topic.Topic) (configs []kmsg.DescribeConfigsResponseResourceConfig) {
	add := func(name string, value any, kind kmsg.ConfigType, readOnly bool) {
		c := kmsg.DescribeConfigsResponseResourceConfig{
			Name: name, Value: new(fmt.Sprint(value)), ReadOnly: readOnly, ConfigType: kind, Source: kmsg.ConfigSourceDefaultConfig,
		}
		if _, set := t.Settings[name]; set {
			c.Source = kmsg.ConfigSourceDynamicTopicConfig
		}
		configs = append(configs, c)
	}
	for _, setting := range topic.Settings {
		add(setting.Name, t.Get(setting), kmsg.ConfigTypeLong, false)
	}
	add(minInsync, t.Replication().Ack, kmsg.ConfigTypeInt, true)
	for _, name := range slices.Sorted(maps.Keys(fixedSettings)) {
		add(name, fixedSettings[name], kmsg.ConfigTypeString, true)
	}
	return configs
}

// describeConfigs returns the settings of topics. Any other resource, such as a broker, gets an empty list.
func (r *request) describeConfigs(ctx context.Context, asked *kmsg.DescribeConfigsRequest) *kmsg.DescribeConfigsResponse {
	response := &kmsg.DescribeConfigsResponse{}
	resourceKey := func(w kmsg.DescribeConfigsRequestResource) string { return fmt.Sprint(w.ResourceType, w.ResourceName) }
	for _, wanted := range distinct(asked.Resources, resourceKey) {
		result := kmsg.DescribeConfigsResponseResource{ResourceType: wanted.ResourceType, ResourceName: wanted.ResourceName}
		if wanted.ResourceType == kmsg.ConfigResourceTypeTopic {
			t, err := r.lookUp(ctx, wanted.ResourceName, reading).topic(0)
			result.ErrorCode, result.ErrorMessage = r.codeAndMessage(err, kerr.RequestTimedOut)
			if err == nil {
				result.Configs = slices.DeleteFunc(configsOf(t), func(c kmsg.DescribeConfigsResponseResourceConfig) bool {
					return len(wanted.ConfigNames) > 0 && !slices.Contains(wanted.ConfigNames, c.Name)
				})
			}
		}
		response.Resources = append(response.Resources, result)
	}
	return response
}

func (r *request) alterConfigs(ctx context.Context, asked *kmsg.IncrementalAlterConfigsRequest) *kmsg.IncrementalAlterConfigsResponse {
	response := &kmsg.IncrementalAlterConfigsResponse{}
	for _, wanted := range asked.Resources {
		result := kmsg.IncrementalAlterConfigsResponseResource{ResourceType: wanted.ResourceType, ResourceName: wanted.ResourceName}
		err := r.alterTopic(ctx, wanted, asked.ValidateOnly)
		result.ErrorCode, result.ErrorMessage = r.codeAndMessage(err, kerr.RequestTimedOut)
		response.Resources = append(response.Resources, result)
	}
	return response
}

func (r *request) alterTopic(ctx context.Context, wanted kmsg.IncrementalAlterConfigsRequestResource, validateOnly bool) error {
	if wanted.ResourceType != kmsg.ConfigResourceTypeTopic {
		return fmt.Errorf("%w: only topics have settings here", kerr.InvalidRequest)
	}
	t, err := r.topicToChange(ctx, wanted.ResourceName)
	if err != nil {
		return err
	}

	apply := func(record *recordsv1.Topic) error {
		for _, c := range wanted.Configs {
			if c.Op == kmsg.IncrementalAlterConfigOpDelete {
				c.Value = nil
			} else if c.Op != kmsg.IncrementalAlterConfigOpSet {
				return fmt.Errorf("%w: %.100s can only be set or deleted", kerr.InvalidConfig, c.Name)
			}
			if err := configure(record, c.Name, c.Value); err != nil {
				return err
			}
		}
		return nil
	}
	// Try the changes on an empty record first. They cannot fail later, since no error depends on the record.
	if err := apply(&recordsv1.Topic{}); err != nil || validateOnly {
		return err
	}
	return r.catalog.Update(ctx, t, func(record *recordsv1.Topic) { _ = apply(record) })
}
