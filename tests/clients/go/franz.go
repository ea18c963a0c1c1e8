package main

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

func runFranz(work job) {
	options := []kgo.Opt{kgo.SeedBrokers(work.bootstrap)}
	if work.usesSasl() {
		options = append(options, kgo.SASL(scram.Auth{User: work.user, Pass: work.password}.AsSha512Mechanism()))
	}
	if work.tls != nil {
		options = append(options, kgo.DialTLSConfig(work.tls))
	}
	if !work.produce {
		assigned := func(context.Context, *kgo.Client, map[string][]int32) { assignments.Add(1) }
		options = append(options,
			kgo.ConsumerGroup(work.group), kgo.ConsumeTopics(work.topic), kgo.OnPartitionsAssigned(assigned))
	}
	client, err := kgo.NewClient(options...)
	check(err)
	for {
		if work.produce {
			next := &kgo.Record{Topic: work.topic, Value: record()}
			client.Produce(context.Background(), next, func(done *kgo.Record, err error) { count(len(done.Value), err) })
		} else {
			fetches := client.PollFetches(context.Background())
			count(0, fetches.Err())
			fetches.EachRecord(func(got *kgo.Record) { count(len(got.Value), nil) })
		}
	}
}
