// Go's crypto/tls, with every version and suite, a session cache and renegotiation.
//
//	peer client PORT CA CERT KEY CONNECTIONS [ECH_CONFIG]
//	peer server PORT CA CERT KEY [ECH_KEY]
package main

import (
	"crypto/ecdh"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"strings"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	address := "127.0.0.1:" + os.Args[2]
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(must(os.ReadFile(os.Args[3])))
	config := &tls.Config{
		Certificates:       []tls.Certificate{must(tls.LoadX509KeyPair(os.Args[4], os.Args[5]))},
		ServerName:         "localhost",
		RootCAs:            pool,
		ClientCAs:          pool,
		ClientAuth:         tls.VerifyClientCertIfGiven,
		MinVersion:         tls.VersionTLS10,
		NextProtos:         []string{"http/1.1"},
		Renegotiation:      tls.RenegotiateFreelyAsClient,
		ClientSessionCache: tls.NewLRUClientSessionCache(1),
	}
	for _, suite := range append(tls.CipherSuites(), tls.InsecureCipherSuites()...) {
		if !strings.Contains(suite.Name, "RC4") {
			config.CipherSuites = append(config.CipherSuites, suite.ID)
		}
	}
	if os.Args[1] == "client" {
		if len(os.Args) > 7 && os.Args[7] != "" {
			config.EncryptedClientHelloConfigList = must(base64.StdEncoding.DecodeString(os.Args[7]))
			config.MinVersion = tls.VersionTLS13
		}
		for range must(strconv.Atoi(os.Args[6])) {
			conn := must(tls.Dial("tcp", address, config))
			must(fmt.Fprintln(conn, "hello"))
			must(io.ReadFull(conn, make([]byte, 6)))
			conn.Close()
		}
		return
	}
	if len(os.Args) > 6 && strings.HasSuffix(os.Args[6], ".pem") {
		key, rest := pem.Decode(must(os.ReadFile(os.Args[6])))
		list, _ := pem.Decode(rest)
		private := must(x509.ParsePKCS8PrivateKey(key.Bytes)).(*ecdh.PrivateKey)
		config.EncryptedClientHelloKeys = []tls.EncryptedClientHelloKey{
			{Config: list.Bytes[2:], PrivateKey: private.Bytes(), SendAsRetry: true},
		}
	}
	listener := must(tls.Listen("tcp", address, config))
	for {
		conn := must(listener.Accept())
		go func() {
			defer conn.Close()
			if _, err := io.Copy(conn, conn); err != nil {
				log.Print(err)
			}
		}()
	}
}
