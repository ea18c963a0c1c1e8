package main

import (
	"context"

	"github.com/IBM/sarama"
)

type drain struct{}

func (drain) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (drain) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (drain) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		session.MarkMessage(message, "")
	}
	return nil
}

func runSarama(work job) {
	config := sarama.NewConfig()
	config.Net.SASL.Enable = true
	config.Net.SASL.User, config.Net.SASL.Password = work.user, work.password
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	brokers := []string{work.bootstrap}
	if !work.produce {
		group, err := sarama.NewConsumerGroup(brokers, work.group, config)
		check(err)
		for {
			check(group.Consume(context.Background(), []string{work.topic}, drain{}))
		}
	}
	producer, err := sarama.NewAsyncProducer(brokers, config)
	check(err)
	for {
		select {
		case producer.Input() <- &sarama.ProducerMessage{Topic: work.topic, Value: sarama.ByteEncoder(record())}:
		case failure := <-producer.Errors():
			check(failure)
		}
	}
}
