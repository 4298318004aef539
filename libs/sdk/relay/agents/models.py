"""Names of models, as each vendor's CLI takes them. Any other string will do as well."""

from enum import StrEnum


class Models:
    class Claude(StrEnum):
        """Claude Code takes each for the latest model of its family."""

        FABLE = "fable"
        OPUS = "opus"
        SONNET = "sonnet"
        HAIKU = "haiku"

    class Codex(StrEnum):
        GPT_6_3_ASTRA = "gpt-6.3-astra"
        GPT_6_2_ASTRA = "gpt-6.2-astra"
        GPT_6_2_SOL = "gpt-6.2-sol"
        GPT_6_1_SOL = "gpt-6.1-sol"
        GPT_6_1_TERRA = "gpt-6.1-terra"
        GPT_6_LUNA = "gpt-6-luna"
        GPT_5_5 = "gpt-5.5"

    class Gemini(StrEnum):
        """Gemini CLI chooses the model for each."""

        AUTO = "auto"
        PRO = "pro"
        FLASH = "flash"
        FLASH_LITE = "flash-lite"

    class OpenCode(StrEnum):
        CLAUDE_OPUS_5_5 = "anthropic/claude-opus-5-5"
        CLAUDE_SONNET_5_5 = "anthropic/claude-sonnet-5-5"
        CLAUDE_HAIKU_5_5 = "anthropic/claude-haiku-5-5"
        GPT_5_5 = "openai/gpt-5.5"
        GEMINI_3_1_PRO = "google/gemini-3.1-pro-preview"
        GEMINI_3_8_FLASH = "google/gemini-3.8-flash"
