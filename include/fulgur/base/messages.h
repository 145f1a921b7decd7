#pragma once

#include <functional>
#include <string_view>

namespace fulgur {

/// `Error` is for a failure that no call can throw, such as that of another rank which ends the job.
enum class MessageLevel { Info, Warning, Error };

using MessageHandler = std::function<void(MessageLevel level, std::string_view message)>;

/// From now on, what Fulgur would write to standard error goes to `handler`, in UTF-8 and without a prefix or a final
/// newline. An empty one puts standard error back. Any thread may call it, one at a time, and none does once this has
/// returned with another. It must not call Fulgur, and what it throws is dropped.
void set_message_handler(MessageHandler handler);

}  // namespace fulgur
