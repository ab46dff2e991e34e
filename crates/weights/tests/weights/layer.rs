//! A fixture, as a layer that a test can change.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use cutlass_rs_weights::{Awq, Error, Gptq, PackQuantized, Tensor, Weights};
use safetensors::SafeTensors;

#[derive(Clone)]
pub struct Stored {
    pub dtype: String,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

#[derive(Clone)]
pub struct Layer {
    pub name: String,
    pub config: BTreeMap<String, String>,
    pub tensors: BTreeMap<String, Stored>,
    /// Rows of the library's own expansion, with their indices.
    pub expected: Vec<(usize, Vec<f64>)>,
}

fn folder() -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests", "fixtures"].iter().collect()
}

fn decode<T, const N: usize>(stored: &Stored, element: impl Fn([u8; N]) -> T) -> Vec<T> {
    stored.bytes.as_chunks().0.iter().copied().map(element).collect()
}

impl Layer {
    pub fn all() -> Vec<Self> {
        let files = fs::read_dir(folder()).unwrap().map(|entry| entry.unwrap().file_name());
        let mut layers: Vec<_> = files
            .filter_map(|file| file.to_str()?.strip_suffix(".safetensors").map(Self::load))
            .collect();
        layers.sort_by(|a, b| a.name.cmp(&b.name));
        assert_eq!(layers.len(), 27);
        layers
    }

    pub fn load(name: &str) -> Self {
        let file = fs::read(folder().join(name).with_extension("safetensors")).unwrap();
        let (_, header) = SafeTensors::read_metadata(&file).unwrap();
        let pairs = header.metadata().as_ref().unwrap()["config"].split(';');
        let config: BTreeMap<String, String> = pairs
            .filter_map(|pair| pair.split_once('=').map(|(key, value)| (key.into(), value.into())))
            .collect();
        let mut tensors = BTreeMap::new();
        for (name, view) in SafeTensors::deserialize(&file).unwrap().tensors() {
            let (dtype, shape) = (view.dtype().to_string(), view.shape().to_vec());
            tensors.insert(name, Stored { dtype, shape, bytes: view.data().to_vec() });
        }

        let expansion = tensors.remove("expected").unwrap();
        let values = match expansion.dtype.as_str() {
            "F32" => decode(&expansion, |bytes| f32::from_le_bytes(bytes).into()),
            _ => decode(&expansion, f64::from_le_bytes),
        };
        let rows = match tensors.remove("expected_rows") {
            Some(rows) => decode(&rows, |bytes| u64::from_le_bytes(bytes) as usize),
            None => (0..expansion.shape[0]).collect(),
        };
        let expected = rows.into_iter().zip(values.chunks(expansion.shape[1]).map(Vec::from));
        // safetensors has no GGUF types, so the fixture holds bytes.
        if name.starts_with("gguf") {
            let blocks = tensors.get_mut("blocks").unwrap();
            (blocks.dtype, blocks.shape) = (config["format"].clone(), expansion.shape.clone());
        }
        Self { name: name.into(), config, tensors, expected: expected.collect() }
    }

    pub fn read(&self) -> Result<Weights<'_>, Error> {
        let optional = |name: &str| {
            let (name, Stored { dtype, shape, bytes }) = self.tensors.get_key_value(name)?;
            Some(Tensor { name, dtype, shape, bytes })
        };
        let tensor = |name| optional(name).unwrap();
        let bits = || self.config["bits"].parse().unwrap();
        let group_size = || self.config["group_size"].parse().unwrap();
        match self.name.split_once('_').unwrap_or((&self.name, "")) {
            ("gptq", _) => Weights::gptq(Gptq {
                checkpoint_format: &self.config["format"],
                bits: bits(),
                group_size: group_size(),
                qweight: tensor("qweight"),
                qzeros: tensor("qzeros"),
                scales: tensor("scales"),
                g_idx: optional("g_idx"),
            }),
            ("awq", _) => Weights::awq(Awq {
                version: &self.config["format"],
                qweight: tensor("qweight"),
                scales: tensor("scales"),
                qzeros: tensor("qzeros"),
                bits: bits(),
                group_size: group_size(),
            }),
            ("pack", kind) => Weights::pack_quantized(PackQuantized {
                num_bits: bits(),
                group_size: group_size(),
                symmetric: kind.contains("symmetric"),
                weight_packed: tensor("weight_packed"),
                weight_shape: tensor("weight_shape"),
                weight_scale: tensor("weight_scale"),
                weight_zero_point: optional("weight_zero_point"),
                weight_g_idx: optional("weight_g_idx"),
            }),
            ("fp8", _) => Weights::fp8(tensor("weight"), tensor("weight_scale")),
            ("mxfp4", _) => Weights::mxfp4(tensor("blocks"), tensor("scales")),
            ("nvfp4", "modelopt") => {
                let [codes, scale, second] =
                    ["weight", "weight_scale", "weight_scale_2"].map(tensor);
                Weights::nvfp4_modelopt(codes, scale, second)
            }
            ("nvfp4", _) => Weights::nvfp4_compressed_tensors(
                tensor("weight_packed"),
                tensor("weight_scale"),
                tensor("weight_global_scale"),
            ),
            _ => Weights::gguf(tensor("blocks")),
        }
    }

    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.config.insert(key.into(), value.to_string());
        self
    }

    pub fn change(mut self, tensor: &str, change: impl FnOnce(&mut Stored)) -> Self {
        change(self.tensors.get_mut(tensor).unwrap());
        self
    }

    pub fn reshape(self, tensor: &str, shape: &[usize]) -> Self {
        self.change(tensor, |stored| stored.shape = shape.to_vec())
    }

    pub fn write(self, tensor: &str, offset: usize, bytes: &[u8]) -> Self {
        self.change(tensor, |stored| stored.bytes[offset..][..bytes.len()].copy_from_slice(bytes))
    }

    pub fn without(mut self, tensor: &str) -> Self {
        self.tensors.remove(tensor).unwrap();
        self
    }
}

/// Every row, as bits, so that NaNs compare equal.
pub fn expand(weights: Weights) -> Vec<Vec<u64>> {
    let bits = |row| weights.row(row).unwrap().into_iter().map(f64::to_bits).collect();
    (0..weights.rows()).map(bits).collect()
}
