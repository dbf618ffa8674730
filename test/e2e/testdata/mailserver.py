"""Runs aiosmtpd on loopback, with STARTTLS on one port and implicit TLS on another. Both require a login.

Usage: mailserver.py CERTIFICATE KEY PASSWORD. It prints the two ports, and then one line for each message.
"""
import asyncio
import email
import email.policy
import ssl
import sys

from aiosmtpd.smtp import SMTP, AuthResult

certificate, key, password = sys.argv[1:]


class Printer:
    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        print(envelope.rcpt_tos, message["Subject"], repr(message.get_content()), flush=True)
        return "250 OK"


def check_login(server, session, envelope, mechanism, login):
    return AuthResult(success=login.password == password.encode(), handled=False)


async def main():
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    common = dict(hostname="localhost", authenticator=check_login, auth_required=True)
    listen = asyncio.get_running_loop().create_server
    servers = [
        await listen(lambda: SMTP(Printer(), tls_context=tls, require_starttls=True, **common), "127.0.0.1", 0),
        await listen(lambda: SMTP(Printer(), auth_require_tls=False, **common), "127.0.0.1", 0, ssl=tls),
    ]
    print(*(server.sockets[0].getsockname()[1] for server in servers), flush=True)
    await asyncio.Event().wait()


asyncio.run(main())
