"""The settings that any type of model may have in its `config.json`."""

from .settings import Settings

# Settings that do not change what a model computes: records of its origin, defaults for training
# and for generating, and those of heads, which count only if the head is loaded.
_HARMLESS = "|".join(
    [
        r"_.*|architectures|auto_map|(torch_)?dtype|transformers\.js_config|.*_version|is_llama_config",
        r".*_token_ids?|tokenizer_class|prefix|task_specific_params|finetuning_task|n_ctx",
        r"initializer_range|gradient_checkpointing|use_cache|pretraining_tp|torchscript",
        r"output_.*|return_dict.*|chunk_size_feed_forward|reorder_and_upcast_attn|use_bfloat16",
        r"(max|min)_length|do_sample|temperature|top_[kp]|num_beam.*|.*_penalty|early_stopping",
        r"id2label|label2id|num_labels|problem_type|classifier_dropout|summary_.*|pooler_.*",
        r"typical_p|.*no_repeat_ngram_size|num_return_sequences|remove_invalid_values|bad_words_ids",
        r"(begin_)?suppress_tokens|max_new_tokens|tie_encoder_decoder|tf_legacy_loss|unsloth_.*",
        r"name_or_path|attn_implementation|max_sequence_length|image_size|predict_special_tokens",
        r"tie_weights_|tie_word_embeddings|initializer_factor|qa_dropout|seq_classif_dropout",
        r"out_features|out_indices|stage_names|directionality|sbert_.*|sentence_transformers",
    ]
)


def refuse_the_rest(config: Settings) -> None:
    """Refuses the settings that the model's type has not read, unless they change nothing."""
    neutral = {
        "quantization_config": None,
        "pruned_heads": None,
        "add_cross_attention": False,
        "is_encoder_decoder": False,
        "is_decoder": False,
        "sliding_window": None,
        "attention_chunk_size": None,
        "per_layer_config": None,
        "transformers_weights": "model.safetensors",
    }
    unread = config.unread()
    config.require(**{name: value for name, value in neutral.items() if name in unread})
    if "layer_types" in unread:
        kinds = config.get("layer_types")
        if not isinstance(kinds, list) or any(each != "full_attention" for each in kinds):
            config.refuse("layer_types", "full_attention")
    config.refuse_unread(_HARMLESS)
