#include "compile/prompts.h"

#include <array>

namespace hexcast {
namespace {

constexpr auto kCalibration = std::to_array<Prompt>({
    {false, "The harbour town was founded in 1742, when"},
    {true, "Explain how vaccines train the immune system."},
    {false, "#include <stdio.h>\n\nstatic int parse_header(const char* line, size_t"},
    {false, "春节是中国最重要的传统节日，每年这个时候，"},
    {false, "She had not opened the letter in eleven years. \"Go on,\" said her brother,"},
    {true, "Write a Python function that merges two sorted lists, with tests."},
    {false, "Abstract. We study the convergence of stochastic gradient methods when $\\sum_t \\eta_t^2 <"},
    {false, "La Révolution industrielle a transformé les villes européennes, car"},
    {false, "WASHINGTON (Tuesday) - The central bank held its rate at 4.25 percent,"},
    {true, "请用简单的话解释一下什么是光合作用。"},
    {false, "{\n  \"name\": \"inventory-service\",\n  \"version\": \"2.4.1\",\n  \""},
    {false, "In the 1998 season he played 34 matches for the club and scored"},
    {true, "A train covers 210 km in 2 hours 20 minutes. What is its speed? Show each step."},
    {false, "Die Entwicklung erneuerbarer Energien hängt in Deutschland vor allem davon ab,"},
    {false, "## Installation\n\nThe driver needs kernel 5.15 or later. First,"},
    {false, "Of the species in this genus, the best known is a nocturnal"},
    {true, "Plan a three-day trip to Lisbon on a small budget 😀"},
    {false, "東京の朝は早い。駅のホームには、"},
    {false, "SELECT customers.id, COUNT(*) AS orders\nFROM"},
    {false, "Album reviews were mixed: critics praised the production, but"},
    {true, "Rewrite this more politely: \"send me the report NOW, it's 3 days late\""},
    {false, "Москва — крупнейший город России, история которого"},
    {false, "| Year | Population | Change |\n|---|---|---|\n| 1950 |"},
    {false, "By the autumn of 1916, the Second Army had"},
    {true, "¿Cuáles son las ventajas y desventajas de trabajar desde casa?"},
    {false, "lol ok so yesterday my cat somehow got into the"},
    {false, "1. Definitions. In this Agreement, \"Licensee\" means"},
    {false, "A cache line is evicted when the processor"},
    {true, "Tell me a short story about a lighthouse keeper."},
    {false, "计算机网络中的传输层协议主要负责"},
    {false, "export async function fetchUser(id: string): Promise<"},
    {false, "Preheat the oven to 180 °C. Meanwhile, whisk"},
});

constexpr auto kMeasuring = std::to_array<Prompt>({
    {true, "Why is the sky blue, and why are sunsets red?"},
    {false, "The cathedral was rebuilt twice after"},
    {false, "def load_config(path):\n    \"\"\""},
    {false, "长江是亚洲最长的河流，"},
    {false, "To limit heat loss, engineers usually"},
    {true, "Give me five tips for a job interview."},
    {false, "El café llegó a América en el siglo"},
    {false, "Nobody in the village remembered who had planted the"},
});

}  // namespace

std::span<const Prompt> calibration_prompts() { return kCalibration; }
std::span<const Prompt> measuring_prompts() { return kMeasuring; }

}  // namespace hexcast
