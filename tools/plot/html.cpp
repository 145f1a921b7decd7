#include "plot/html.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace fulgur::tool {
namespace {

using detail::text;

constexpr std::string_view head = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
)";

constexpr std::string_view style = R"(
:root { color-scheme: light dark; --ink: #1c2128; --faint: #656d76; --rule: #dfe3e8; --paper: #fff; }
@media (prefers-color-scheme: dark) { :root { --ink: #e6edf3; --faint: #98a2ad; --rule: #333a43; --paper: #14181d; } }
body { margin: 20px auto; padding: 0 24px; max-width: 1500px; font: 14px/1.45 system-ui, sans-serif;
       color: var(--ink); background: var(--paper); overflow-wrap: anywhere; }
h1 { font-size: 20px; margin: 0 0 6px; }
h2 { font-size: 15px; margin: 0; }
small, summary, dt { color: var(--faint); font-weight: normal; }
nav { position: sticky; top: 0; display: flex; flex-wrap: wrap; gap: 4px 20px; padding: 8px 0; background: var(--paper);
      max-height: 25vh; overflow-y: auto; }
label, summary { cursor: pointer; }
input { accent-color: var(--pen); margin: 0 6px 0 0; vertical-align: -2px; }
.key { width: 22px; height: 8px; margin-left: 6px; }
.key line { stroke: var(--pen); stroke-width: 3; stroke-dasharray: var(--dash); }
main { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(350px, 100%), 1fr)); gap: 16px 24px;
       margin: 8px 0 16px; }
main svg { display: block; width: 100%; overflow: visible; }
main text { fill: var(--faint); font-size: 12px; }
main line { stroke: var(--rule); }
main path { fill: none; stroke: var(--pen); stroke-width: 1.6; stroke-linejoin: round; stroke-dasharray: var(--dash); }
main circle { fill: var(--pen); }
main g:hover path { stroke-width: 3; }
.tables { display: flex; flex-wrap: wrap; gap: 16px 48px; align-items: start; margin-bottom: 16px; }
.tables div { max-width: 100%; overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: break-word; }
th, td { padding: 4px 0 4px 20px; max-width: 30em; text-align: right; border-bottom: 1px solid var(--rule); }
tr > :first-child { padding-left: 0; text-align: left; }
thead th { border-bottom: 2px solid var(--pen, var(--rule)); }
tbody th { font-weight: normal; }
dl { display: grid; grid-template-columns: fit-content(50%) 1fr; gap: 2px 20px; }
dd { margin: 0; }
)";

/// They stand out on white and on black. Further runs repeat them with dashes.
constexpr std::array colors{"#2b7bd6", "#e8801a", "#1a9e77", "#d6457a", "#8c6bd8", "#a8922a", "#2fb1c9", "#8a8f98"};
constexpr std::array dashes{"none", "6 3", "2 2", "8 2 2 2"};

// A chart, in the units of its SVG.
constexpr int width = 420;
constexpr int height = 250;
constexpr int right = width - 12;
constexpr int top = 12;
constexpr int bottom = height - 38;

/// Everything that comes from a run passes through here, and is put only between tags.
std::string escaped(const std::string& content) {
  std::string html;
  for (const char letter : shown(content)) {
    const bool is_markup = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
    html += is_markup ? text("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return html;
}

/// Where in the SVG a spot is.
struct Frame {
  int left;

  double x(double place) const { return left + place * (right - left); }
  static double y(double place) { return bottom + place * (top - bottom); }
};

std::string curve_svg(const Chart& chart, const Curve& curve, const std::string& run, const Frame& frame) {
  std::string path;
  std::string dots;
  for (const std::vector<Spot>& line : lines_of(chart, curve, right - frame.left)) {
    if (line.size() == 1) {
      dots += text(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5"/>)", frame.x(line[0].x), Frame::y(line[0].y));
      continue;
    }
    path += 'M';
    for (const Spot& spot : line) path += text(" {:.1f},{:.1f}", frame.x(spot.x), Frame::y(spot.y));
  }
  return text("<g class=\"run{}\"><title>{}: {}</title><path d=\"{}\"/>{}</g>\n", curve.run, escaped(run),
              describe(curve), path, dots);
}

std::string chart_html(const Chart& chart, const Report& report) {
  const std::vector<Tick> value_ticks = chart.values.ticks(5);
  Frame frame{.left = 36};
  for (const Tick& tick : value_ticks) frame.left = std::max(frame.left, 8 + 7 * static_cast<int>(tick.label.size()));

  std::string html = text("<section><h2>{} <small>{}</small></h2>\n<svg viewBox=\"0 0 {} {}\" role=\"img\">\n",
                          escaped(chart.key), chart.remark, width, height);
  for (const Tick& tick : value_ticks) {
    html += text(R"(<line x1="{0}" x2="{1}" y1="{2:.1f}" y2="{2:.1f}"/>)"
                 R"(<text x="{0}" y="{2:.1f}" dx="-6" dy="4" text-anchor="end">{3}</text>)",
                 frame.left, right, Frame::y(tick.place), tick.label);
  }
  for (const Tick& tick : chart.steps.ticks(4)) {
    html += text(R"(<line x1="{0:.1f}" x2="{0:.1f}" y1="{1}" y2="{2}"/>)"
                 R"(<text x="{0:.1f}" y="{2}" dy="17" text-anchor="middle">{3}</text>)",
                 frame.x(tick.place), top, bottom, tick.label);
  }
  html += text("<text x=\"{}\" y=\"{}\" text-anchor=\"middle\">step</text>\n", frame.x(0.5), height - 4);
  for (const Curve& curve : chart.curves) html += curve_svg(chart, curve, report.runs[curve.run]->name, frame);
  return html + "</svg></section>\n";
}

std::string row_html(const std::vector<std::string>& row, std::string_view cell) {
  std::string html = text("<tr><th>{}</th>", escaped(row.front()));
  for (std::size_t i = 1; i < row.size(); ++i)
    html += text(R"(<{0} class="run{1}">{2}</{0}>)", cell, i - 1, escaped(row[i]));
  return html + "</tr>\n";
}

std::string table_html(const Table& table) {
  if (table.size() == 1) return {};
  std::string html = text("<div><table><thead>{}</thead><tbody>\n", row_html(table.front(), "th"));
  for (const auto& row : std::span(table).subspan(1)) html += row_html(row, "td");
  return html + "</tbody></table></div>\n";
}

std::string shared_html(const Report& report) {
  if (report.shared.empty()) return {};
  std::string html = report.runs.size() == 1 ? "<details open><summary>Hyperparameters</summary><dl>\n"
                                             : "<details><summary>Hyperparameters that all runs share</summary><dl>\n";
  for (const auto& [name, value] : report.shared)
    html += text("<dt>{}</dt><dd>{}</dd>\n", escaped(name), escaped(value));
  return html + "</dl></details>\n";
}

}  // namespace

std::string html_report(const Report& report) {
  std::string pens;
  std::string legend;
  for (std::size_t run = 0; run < report.runs.size(); ++run) {
    pens += text(
        ".run{0}, .pen{0} {{ --pen: {1}; --dash: {2}; }}\nbody:has(#show{0}:not(:checked)) .run{0} {{ display: none; "
        "}}\n",
        run, colors.at(run % colors.size()), dashes.at(run / colors.size() % dashes.size()));
    legend += text(R"(<label class="pen{0}"><input type="checkbox" id="show{0}" checked>{1})"
                   R"(<svg class="key"><line x2="22" y1="4" y2="4"/></svg></label>)",
                   run, escaped(report.runs[run]->name));
  }
  const std::string title =
      report.runs.size() == 1 ? escaped(report.runs.front()->name) : text("{} runs", report.runs.size());
  std::string html =
      text("{0}<title>{1}</title>\n<style>{2}{3}</style>\n</head>\n<body>\n<h1>{1}</h1>\n<nav>{4}</nav>\n<main>\n",
           head, title, style, pens, legend);
  for (const Chart& chart : report.charts) html += chart_html(chart, report);
  return html + text("</main>\n<div class=\"tables\">\n{}{}{}</div>\n{}</body>\n</html>\n",
                     table_html(report.differences), table_html(report.best_values), table_html(report.last_values),
                     shared_html(report));
}

}  // namespace fulgur::tool
