#pragma once

#include <functional>
#include <netinet/in.h>
#include <optional>
#include <stdexcept>
#include <string>
#include <sys/socket.h>
#include <thread>
#include <unistd.h>
#include <utility>
#include <vector>

namespace fulgur::test {

/// Serves one request at a time on a free loopback port, from a thread of its own.
class HttpServer {
 public:
  struct Request {
    /// The request line and the headers.
    std::string head;
    std::string body;
  };
  struct Reply {
    int status = 200;
    std::string body = "{}";
    /// Each with its line end.
    std::string headers{};
  };
  /// Without a reply, the client is left waiting.
  using Handler = std::function<std::optional<Reply>(const Request&)>;

  explicit HttpServer(Handler handler) : handler_(std::move(handler)) {
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    socklen_t size = sizeof address;
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    if (::bind(socket_, generic, size) != 0 || ::listen(socket_, 8) != 0 ||
        ::getsockname(socket_, generic, &size) != 0) {
      throw std::runtime_error("Could not listen on loopback.");
    }
    authority_ = "127.0.0.1:" + std::to_string(ntohs(address.sin_port));
    thread_ = std::thread([this] { serve(); });
  }

  ~HttpServer() {
    ::shutdown(socket_, SHUT_RDWR);
    thread_.join();
    ::close(socket_);
    for (const int connection : waiting_) ::close(connection);
  }

  const std::string& authority() const { return authority_; }

 private:
  void serve() {
    for (int connection = 0; (connection = ::accept(socket_, nullptr, nullptr)) >= 0;) {
      const auto request = receive(connection);
      const auto reply = request ? handler_(*request) : std::nullopt;
      if (!reply) {
        waiting_.push_back(connection);
        continue;
      }
      const std::string bytes = "HTTP/1.1 " + std::to_string(reply->status) + " X\r\nConnection: close\r\n" +
                                reply->headers + "\r\n" + reply->body;
      ::send(connection, bytes.data(), bytes.size(), MSG_NOSIGNAL);
      ::close(connection);
    }
  }

  static std::optional<Request> receive(int connection) {
    Request request;
    for (char letter = 0; !request.head.ends_with("\r\n\r\n"); request.head += letter) {
      if (::recv(connection, &letter, 1, 0) != 1) return std::nullopt;
    }
    const std::string field = "Content-Length: ";
    const std::size_t found = request.head.find(field);
    if (found == std::string::npos) return request;
    request.body.resize(std::stoul(request.head.substr(found + field.size())));
    if (::recv(connection, request.body.data(), request.body.size(), MSG_WAITALL) != std::ssize(request.body)) {
      return std::nullopt;
    }
    return request;
  }

  Handler handler_;
  int socket_ = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  std::string authority_;
  std::vector<int> waiting_;
  std::thread thread_;
};

}  // namespace fulgur::test
