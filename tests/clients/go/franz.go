package main

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

func runFranz(work job) {
	options := []kgo.Opt{
		kgo.SeedBrokers(work.bootstrap),
		kgo.SASL(scram.Auth{User: work.user, Pass: work.password}.AsSha512Mechanism()),
	}
	if !work.produce {
		options = append(options, kgo.ConsumerGroup(work.group), kgo.ConsumeTopics(work.topic))
	}
	client, err := kgo.NewClient(options...)
	check(err)
	for {
		if work.produce {
			next := &kgo.Record{Topic: work.topic, Value: record()}
			client.Produce(context.Background(), next, func(_ *kgo.Record, err error) { check(err) })
		} else {
			check(client.PollFetches(context.Background()).Err())
		}
	}
}
