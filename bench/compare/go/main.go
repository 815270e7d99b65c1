// The driver for NATS JetStream. driver.py describes its commands, of which it has those for the log. Its arguments are the
// servers' URLs, and the files of the authority, the certificate and the key.
//
// A partition is a stream. A key goes at the start of its value, since a subject or a header would cost JetStream more.
package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/jetstreamext"
)

const (
	poolBytes     = 16 << 20
	flowRecords   = 500
	flowsInFlight = 3
	fetchBytes    = 2 << 20
	patience      = 2 * time.Minute
)

type answer map[string]any

type driver struct {
	js   jetstream.JetStream
	pool []byte
	// Each topic's streams, whose names are also their subjects.
	topics map[string][]string
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func main() {
	connection := must(nats.Connect(os.Args[1], nats.RootCAs(os.Args[2]), nats.ClientCert(os.Args[3], os.Args[4]),
		nats.RetryOnFailedConnect(true)))
	js := must(jetstream.New(connection, jetstream.WithDefaultTimeout(patience),
		jetstream.WithPublishAsyncMaxPending(1<<20), jetstream.WithPublishAsyncTimeout(patience)))
	d := driver{js, make([]byte, poolBytes), map[string][]string{}}
	must(rand.Read(d.pool))
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		check(json.NewEncoder(os.Stdout).Encode(d.obey(strings.Split(lines.Text(), "\t"))))
	}
}

func (d driver) obey(words []string) answer {
	topic, number := words[1], func(at int) int { return must(strconv.Atoi(words[at])) }
	switch words[0] {
	case "create":
		for partition := range number(2) {
			name := fmt.Sprintf("%s-%d", topic, partition)
			check(d.create(name))
			d.topics[topic] = append(d.topics[topic], name)
		}
	case "delete":
		for _, name := range d.topics[topic] {
			check(d.js.DeleteStream(context.Background(), name))
		}
	case "produce":
		if number(5) == 0 {
			return d.flood(d.topics[topic], number(2), number(3), number(4))
		}
		return d.pace(d.topics[topic], number(2), number(3), number(4), number(5))
	case "read":
		return d.read(d.topics[topic])
	default:
		log.Fatal("no such command: ", words[0])
	}
	return answer{}
}

// It fails until the servers have found each other and have a leader.
func (d driver) create(name string) (err error) {
	for began := time.Now(); time.Since(began) < patience; time.Sleep(200 * time.Millisecond) {
		attempt, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		_, err = d.js.CreateStream(attempt, jetstream.StreamConfig{Name: name, Replicas: 3, AllowBatchPublish: true})
		if cancel(); err == nil {
			break
		}
	}
	return err
}

func (d driver) value(number, size, keys int) []byte {
	value := d.pool[number*size%(poolBytes-size):][:size]
	if keys == 0 {
		return value
	}
	return append(strconv.AppendInt(make([]byte, 0, size+8), int64(number%keys), 10), value...)[:size]
}

// Fast ingest acknowledges records by the hundred, so it has the best throughput and cannot time a single one.
func (d driver) flood(streams []string, records, size, keys int) answer {
	var writers sync.WaitGroup
	began := time.Now()
	for first, name := range streams {
		writers.Go(func() {
			flow := jetstreamext.FastPublishFlowControl{Flow: flowRecords, MaxOutstandingAcks: flowsInFlight}
			publisher := must(jetstreamext.NewFastPublisher(d.js, flow, jetstreamext.WithFastPublisherErrorHandler(check)))
			for number := first; number < records; number += len(streams) {
				must(publisher.Add(name, d.value(number, size, keys)))
			}
			must(publisher.Close(context.Background()))
		})
	}
	writers.Wait()
	return answer{"seconds": time.Since(began).Seconds()}
}

func (d driver) pace(streams []string, records, size, keys, rate int) answer {
	var waiters sync.WaitGroup
	latencies, began := make([]time.Duration, records), time.Now()
	for number := range records {
		due := began.Add(time.Duration(number) * time.Second / time.Duration(rate))
		time.Sleep(time.Until(due))
		ack := must(d.js.PublishAsync(streams[number%len(streams)], d.value(number, size, keys)))
		waiters.Go(func() {
			select {
			case <-ack.Ok():
				latencies[number] = time.Since(due)
			case err := <-ack.Err():
				check(err)
			}
		})
	}
	waiters.Wait()
	seconds := time.Since(began).Seconds()
	settled := latencies[records/5:]
	slices.Sort(settled)
	return answer{"seconds": seconds, "p99": settled[len(settled)*99/100].Seconds()}
}

func (d driver) read(streams []string) answer {
	var records, bytes atomic.Int64
	var readers sync.WaitGroup
	began := time.Now()
	for _, name := range streams {
		readers.Go(func() {
			stream := must(d.js.Stream(context.Background(), name))
			consumer := must(stream.OrderedConsumer(context.Background(), jetstream.OrderedConsumerConfig{}))
			messages := must(consumer.Messages(jetstream.PullMaxBytes(fetchBytes)))
			defer messages.Stop()
			for range stream.CachedInfo().State.Msgs {
				bytes.Add(int64(len(must(messages.Next()).Data())))
				records.Add(1)
			}
		})
	}
	readers.Wait()
	return answer{"seconds": time.Since(began).Seconds(), "records": records.Load(), "bytes": bytes.Load()}
}
