// Offline tests for crypto/tls or a fork of it, from a run that `tlsreplay check --seed --save`
// wrote. Copy this file, and change `configure` to suit your library. It needs Go 1.26.
//
//	go build replay.go
//
//	replay client PORT CA CERT KEY CONNECTIONS      be the live peer for `check client`
//	replay server PORT CA CERT KEY                  be the live peer for `check server`
//	replay FOLDER                                   replay a saved run, with no socket
//
// Live and offline it runs the same code with the same randomness and clock, so the library has to
// send the same bytes. That makes every key public: never use this for real traffic.

// Without this, Go makes its keys and signatures from the system's randomness, and not from Rand.
//go:debug cryptocustomrand=1

package main

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"time"
)

func giveUp(reason any) {
	fmt.Fprintln(os.Stderr, "replay:", reason)
	os.Exit(2)
}

func must[T any](value T, err error) T {
	if err != nil {
		giveUp(err)
	}
	return value
}

// Every byte is the same, since Go reads an extra one at random to defeat a seeded stream.
type constant struct{}

func (constant) Read(out []byte) (int, error) {
	return copy(out, bytes.Repeat([]byte{0x42}, len(out))), nil
}

// configure makes the library under test. Each scenario has a new one, so that none depends on an
// earlier one. The key of the tickets is fixed too, so a server needs to keep nothing.
func configure(ca, cert, key string) *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(ca)))
	config := &tls.Config{
		Rand: constant{},
		// Seeded certificates are valid from 2020 to 2120.
		Time: func() time.Time { return time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC) },
		// ML-KEM is left out, because its encapsulation ignores Rand.
		CurvePreferences:   []tls.CurveID{tls.X25519, tls.CurveP256, tls.CurveP384, tls.CurveP521},
		Certificates:       []tls.Certificate{must(tls.LoadX509KeyPair(cert, key))},
		ServerName:         "localhost",
		RootCAs:            roots,
		ClientCAs:          roots,
		ClientAuth:         tls.RequireAndVerifyClientCert,
		MinVersion:         tls.VersionTLS10,
		NextProtos:         []string{"http/1.1"},
		Renegotiation:      tls.RenegotiateFreelyAsClient,
		ClientSessionCache: tls.NewLRUClientSessionCache(1),
	}
	for _, suite := range append(tls.CipherSuites(), tls.InsecureCipherSuites()...) {
		config.CipherSuites = append(config.CipherSuites, suite.ID)
	}
	return config
}

// A wire is what a connection runs over: a socket, or the other side's recorded bytes.
// A write never fails, or the library's bytes would depend on when the other side closes.
type wire struct {
	net.Conn // nil when offline
	input    io.Reader
	output   bytes.Buffer
}

func (w *wire) Write(data []byte) (int, error)   { return w.output.Write(data) }
func (w *wire) SetWriteDeadline(time.Time) error { return nil }
func (w *wire) Close() error                     { return nil }
func (w *wire) RemoteAddr() net.Addr             { return &net.TCPAddr{} }

func (w *wire) Read(data []byte) (int, error) {
	w.flush()
	if count, _ := w.input.Read(data); count > 0 {
		return count, nil
	}
	return 0, io.EOF
}

func (w *wire) flush() {
	if w.Conn != nil {
		w.Conn.Write(w.output.Next(w.output.Len()))
	}
}

// converse plays one connection: a client says hello and reads the answer, and a server echoes to
// the end. It returns the error with which the library refused, if it did.
func converse(config *tls.Config, side string, w *wire) error {
	if side == "server" {
		conn := tls.Server(w, config)
		count, err := io.Copy(conn, conn)
		if err != nil {
			return err
		}
		if conn.Close(); count == 0 {
			return errors.New("no data came")
		}
		return nil
	}
	conn := tls.Client(w, config)
	if _, err := io.WriteString(conn, "hello\n"); err != nil {
		return err
	}
	if _, err := io.ReadFull(conn, make([]byte, len("hello\n"))); err != nil {
		return err
	}
	return conn.Close()
}

// Live, for `tlsreplay check`

func converseLive(config *tls.Config, side string, socket net.Conn) error {
	defer socket.Close()
	w := &wire{Conn: socket, input: socket}
	err := converse(config, side, w)
	w.flush()
	// To close with bytes unread would reset the connection, and could lose our alert.
	socket.(*net.TCPConn).CloseWrite()
	io.Copy(io.Discard, socket)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	return err
}

func runClient(address string, config *tls.Config, connections int) {
	for range connections {
		if converseLive(config, "client", must(net.Dial("tcp", address))) != nil {
			os.Exit(1)
		}
	}
}

func runServer(address, ca, cert, key string) {
	listener := must(net.Listen("tcp", address))
	for {
		socket := must(listener.Accept())
		go converseLive(configure(ca, cert, key), "server", socket)
	}
}

// Offline

// readTranscript returns all that the client sent, and all that the server did.
func readTranscript(path string) (client, server []byte) {
	var sender *[]byte
	for line := range strings.Lines(string(must(os.ReadFile(path)))) {
		// A row is an offset, up to 16 bytes in hex, and the same as text between bars.
		row, _, isRow := strings.Cut(line, "|")
		switch {
		case strings.HasPrefix(line, ">>> Flow") && strings.Contains(line, "(client to server)"):
			sender = &client
		case strings.HasPrefix(line, ">>> Flow"):
			sender = &server
		case isRow && sender != nil && len(row) > 8:
			*sender = append(*sender, must(hex.DecodeString(strings.ReplaceAll(row[8:], " ", "")))...)
		default:
			giveUp(path + ": a line is neither a header nor a row")
		}
	}
	return client, server
}

// replayFile returns the offset of the first byte that the library sent otherwise, or -1, and the
// error with which it refused.
func replayFile(config *tls.Config, side, path string) (int, error) {
	expected, input := readTranscript(path)
	if side == "server" {
		expected, input = input, expected
	}
	w := &wire{input: bytes.NewReader(input)}
	err := converse(config, side, w)
	sent, same := w.output.Bytes(), 0
	if bytes.Equal(sent, expected) {
		return -1, err
	}
	for same < min(len(sent), len(expected)) && sent[same] == expected[same] {
		same++
	}
	return same, err
}

// A scenario is a line of index.jsonl.
type scenario struct {
	Scenario, File, First, Side, Transport, Expect, Result, CA, Cert, Key string
}

// replay returns how the library now differs from the saved run, or nil.
func (s scenario) replay() error {
	if s.Transport != "tls" {
		giveUp(s.Scenario + ": only TLS is replayed")
	}
	config := configure(s.CA, s.Cert, s.Key)
	if s.First != "" {
		if offset, _ := replayFile(config, s.Side, s.First); offset >= 0 {
			return fmt.Errorf("in the first connection its bytes differ from offset %d", offset)
		}
	}
	offset, err := replayFile(config, s.Side, s.File)
	answer, reason := "accepted", ""
	if err != nil {
		answer, reason = "refused", fmt.Sprintf(" (%v)", err)
	}
	if offset >= 0 {
		return fmt.Errorf("it %s%s, and its bytes differ from offset %d", answer, reason, offset)
	}
	// The same bytes hold the same alert, which `check` has judged in Result.
	if s.Result == "pass" && answer != s.Expect {
		return fmt.Errorf("it %s%s, with the recorded bytes", answer, reason)
	}
	return nil
}

func replayFolder(folder string) {
	if err := os.Chdir(folder); err != nil {
		giveUp(err)
	}
	var right, known, failed int
	for line := range bytes.Lines(must(os.ReadFile("index.jsonl"))) {
		var s scenario
		if err := json.Unmarshal(line, &s); err != nil {
			giveUp(fmt.Errorf("index.jsonl: %w", err))
		}
		if err := s.replay(); err != nil {
			fmt.Printf("FAIL %s: expected %s; %v\n", s.Scenario, s.Expect, err)
			failed++
		} else if s.Result != "pass" {
			fmt.Printf("known %s: %s\n", s.Scenario, s.Result)
			known++
		} else {
			right++
		}
	}
	total := right + known + failed
	if total == 0 {
		giveUp(folder + ": its index.jsonl is empty")
	}
	fmt.Printf("%d scenarios replayed: %d right, %d with a known fault, %d failed\n", total, right, known, failed)
	os.Exit(min(failed, 1))
}

func main() {
	switch args := os.Args[1:]; {
	case len(args) == 1:
		replayFolder(args[0])
	case len(args) == 6 && args[0] == "client":
		runClient("127.0.0.1:"+args[1], configure(args[2], args[3], args[4]), must(strconv.Atoi(args[5])))
	case len(args) == 5 && args[0] == "server":
		runServer("127.0.0.1:"+args[1], args[2], args[3], args[4])
	default:
		giveUp("usage: replay FOLDER | client PORT CA CERT KEY CONNECTIONS | server PORT CA CERT KEY")
	}
}
