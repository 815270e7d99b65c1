// franz-go: MODE SETTINGS TOPIC. produce and consume take and give lines of KEY:VALUE. The settings have librdkafka's names.
package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/twmb/franz-go/pkg/kgo"
)

func main() {
	mode, topic, settings := os.Args[1], os.Args[3], map[string]string{}
	for line := range strings.Lines(string(must(os.ReadFile(os.Args[2])))) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		settings[name] = value
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(settings["ssl.ca.location"])))
	identity := must(tls.LoadX509KeyPair(settings["ssl.certificate.location"], settings["ssl.key.location"]))
	options := []kgo.Opt{
		kgo.SeedBrokers(strings.Split(settings["bootstrap.servers"], ",")...),
		kgo.DialTLSConfig(&tls.Config{RootCAs: roots, Certificates: []tls.Certificate{identity}}),
	}
	if id, found := settings["transactional.id"]; found {
		options = append(options, kgo.TransactionalID(id))
	}
	if mode == "produce" {
		produce(must(kgo.NewClient(options...)), topic)
	} else {
		consume(must(kgo.NewClient(append(options, kgo.ConsumerGroup(settings["group.id"]), kgo.ConsumeTopics(topic))...)))
	}
}

func produce(client *kgo.Client, topic string) {
	defer client.Close()
	_, _, err := client.ProducerID(context.Background())
	check(err)
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		key, value, _ := strings.Cut(lines.Text(), ":")
		record := &kgo.Record{Topic: topic, Key: []byte(key), Value: []byte(value)}
		client.Produce(context.Background(), record, func(_ *kgo.Record, err error) { check(err) })
	}
	check(client.Flush(context.Background()))
}

func consume(client *kgo.Client) {
	defer client.Close()
	running, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	for running.Err() == nil {
		fetches := client.PollFetches(running)
		fetches.EachError(func(_ string, _ int32, err error) { log.Print(err) })
		fetches.EachRecord(func(it *kgo.Record) { fmt.Printf("%d %d %s:%s\n", it.Partition, it.Offset, it.Key, it.Value) })
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
