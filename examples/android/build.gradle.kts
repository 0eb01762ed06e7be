plugins {
    id("com.android.application") version "8.7.3"
    kotlin("android") version "2.1.0"
}

android {
    namespace = "hexcast.example"
    compileSdk = 35
    defaultConfig {
        minSdk = 30
        targetSdk = 35
    }
    // The NPU cannot read its libraries inside an APK.
    packaging { jniLibs.useLegacyPackaging = true }
}

kotlin { jvmToolchain(17) }

dependencies { implementation("hexcast:hexcast:0.1.0") }
