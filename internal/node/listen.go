package node

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"

	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/internal/access"
)

// resolve refuses an address before anything listens on it.
func (p *Process) resolve(flag, address string) (*net.TCPAddr, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; write it as host:port", flag, err)
	}
	if !resolved.IP.IsLoopback() && !p.guard.Authenticates() && !p.settings.Insecure {
		return nil, fmt.Errorf("%s %q is open to other hosts; give the --tls flags with --identities or --mutual-tls, "+
			"or add --insecure to let in anyone who can reach it", flag, address)
	}
	return resolved, nil
}

func (p *Process) bind(flag string, address *net.TCPAddr) (net.Listener, error) {
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with %s", err, flag)
	}
	p.closers = append(p.closers, listener)
	return listener, nil
}

func (p *Process) listen() (err error) {
	if p.guard, err = access.NewGuard(p.settings.Access); err != nil {
		return err
	}
	p.guard.Refused = p.metrics.Refused
	address, err := p.resolve("--listen", p.settings.Listen)
	if err != nil {
		return err
	}
	host, _, _ := net.SplitHostPort(p.settings.Listen) // it has just been resolved
	if p.Address = p.settings.Advertise; p.Address != "" {
		var port string
		if host, port, err = net.SplitHostPort(p.Address); err != nil || host == "" || port == "" {
			return fmt.Errorf("--advertise %q is not of the form host:port", p.Address)
		}
	} else if address.IP == nil || address.IP.IsUnspecified() {
		return fmt.Errorf("--listen %s does not tell others how to reach this server; add --advertise HOST:PORT", p.settings.Listen)
	}
	if err := p.guard.ServeAs(host); err != nil {
		return err
	}
	if p.guard.Own.TLS != nil {
		p.metrics.Gauge("certificate_expiry_timestamp_seconds", "When this server's certificate expires.", func() float64 {
			return float64(p.guard.Certificate().NotAfter.Unix())
		})
	}
	if p.listener, err = p.bind("--listen", address); err != nil {
		return err
	}
	if p.Address == "" {
		p.Address = net.JoinHostPort(host, strconv.Itoa(p.listener.Addr().(*net.TCPAddr).Port))
	}
	return p.listenHTTP()
}

func (p *Process) listenHTTP() error {
	if p.settings.HTTP == "" && p.settings.Pprof {
		return errors.New("--pprof needs --http")
	} else if p.settings.HTTP == "" {
		return nil
	}
	address, err := p.resolve("--http", p.settings.HTTP)
	if err != nil {
		return err
	}
	if p.httpListener, err = p.bind("--http", address); err != nil {
		return err
	}
	p.HTTP = "http://" + p.httpListener.Addr().String()
	if config := p.guard.ServerTLS("http/1.1"); config != nil {
		p.HTTP, p.httpListener = "https://"+p.httpListener.Addr().String(), tls.NewListener(p.httpListener, config)
	}
	return nil
}

// expectingOnly is for the bookies of one process, which share the certificate of its address.
func expectingOnly(own auth.Credentials, address string) auth.Credentials {
	if own.TLS == nil {
		return own
	}
	return auth.Credentials{TLS: func() *tls.Config {
		config := own.TLS().Clone()
		config.ServerName, _, _ = net.SplitHostPort(address)
		return config
	}}
}
