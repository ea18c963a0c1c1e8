package main

import (
	"context"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

type drain struct{}

func (drain) Setup(sarama.ConsumerGroupSession) error {
	assignments.Add(1)
	return nil
}

func (drain) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (drain) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		count(len(message.Value), nil)
		session.MarkMessage(message, "")
	}
	return nil
}

// sarama leaves SCRAM to its user, so this borrows franz-go's.
type login struct {
	session sasl.Session
	next    []byte
	done    bool
}

func (l *login) Begin(user, password, _ string) (err error) {
	mechanism := scram.Auth{User: user, Pass: password}.AsSha512Mechanism()
	l.session, l.next, err = mechanism.Authenticate(context.Background(), "")
	return err
}

func (l *login) Step(challenge string) (_ string, err error) {
	if challenge != "" {
		l.done, l.next, err = l.session.Challenge([]byte(challenge))
	}
	return string(l.next), err
}

func (l *login) Done() bool { return l.done }

func runSarama(work job) {
	config := sarama.NewConfig()
	config.Net.SASL.Enable = work.usesSasl()
	if work.tls != nil {
		config.Net.SASL.Mechanism = sarama.SASLTypeSCRAMSHA512
		config.Net.SASL.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &login{} }
	}
	config.Net.SASL.User, config.Net.SASL.Password = work.user, work.password
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Net.TLS.Enable, config.Net.TLS.Config = work.tls != nil, work.tls
	// These two only report what happens.
	config.Consumer.Return.Errors, config.Producer.Return.Successes = true, true
	brokers := []string{work.bootstrap}
	if !work.produce {
		group, err := sarama.NewConsumerGroup(brokers, work.group, config)
		check(err)
		go func() {
			for err := range group.Errors() {
				count(0, err)
			}
		}()
		for {
			count(0, group.Consume(context.Background(), []string{work.topic}, drain{}))
		}
	}
	producer, err := sarama.NewAsyncProducer(brokers, config)
	check(err)
	for {
		select {
		case producer.Input() <- &sarama.ProducerMessage{Topic: work.topic, Value: sarama.ByteEncoder(record())}:
		case failure := <-producer.Errors():
			count(0, failure)
		case done := <-producer.Successes():
			count(done.Value.Length(), nil)
		}
	}
}
